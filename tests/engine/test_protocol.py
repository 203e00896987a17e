"""The step socket, through a real engine process."""

import json
import struct
import threading
import time

import numpy as np
import pytest
import zmq
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from kernloop import Loop
from kernloop.engine.handle import UnknownLoopError
from kernloop_client import AsyncStepClient, BatchClient, StepClient, StepError, wire
from kernloop_client.wire import Cause
from tests.engine.rig import (
    Lag,
    ask,
    bare_socket,
    drive,
    eventually,
    paper_settings,
    put,
    settings,
)

seeded = hypothesis_settings(
    derandomize=True, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck)
)


def frame(loop, k=0, y=(0.1,), r=(0.5,), client=5):
    return wire.Requests(loop, client, wait=0).step(9, k, y, r, None, None)


@pytest.mark.parametrize(
    "config",
    [
        paper_settings(),
        paper_settings(2),
        settings(),
        settings(2, sample_time=0.01, settling_time=0.5),
    ],
    ids=["kpca-nn", "kpca-nn 2x2", "predictive", "predictive 2x2"],
)
def test_a_run_over_the_wire_equals_the_same_run_in_process(engine, name, config):
    put(engine, name, config)
    channels = len(config["inputs"])
    with StepClient(engine.address, name, timeout=80) as client:
        over_the_wire = drive(client.step, Lag(channels), 900)
    local = Loop(config)
    assert over_the_wire.tobytes() == drive(local.step, Lag(channels), 900).tobytes()
    assert engine.report(name)["model"] == local.report()["model"]


def test_a_batch_equals_its_loops_stepped_alone_in_process(engine, name):
    names = [f"{name}-{'x' * 5 * i}" for i in range(3)]
    for each in names:
        put(engine, each, settings())
    plants, twins = Lag((3, 1)), [Loop(settings()) for _ in names]
    with BatchClient(engine.address, names, timeout=80) as client:
        for _ in range(400):
            y, r = plants.measure(), plants.setpoint()
            result = client.step(y, r)
            alone = [twin.step(*signals) for twin, *signals in zip(twins, y, r, strict=True)]
            assert result.u.tolist() == [each.u.tolist() for each in alone]
            assert result.status == [each.status for each in alone]
            plants.apply(result.u)


async def test_the_asyncio_client_gets_the_same_moves(engine, loop):
    twin = Loop(paper_settings())
    async with AsyncStepClient(engine.address, loop, timeout=30) as client:
        for y in (0.0, 0.1, 0.3):
            assert (await client.step([y], [0.5])).u == twin.step([y], [0.5]).u
    assert not engine.report(loop)["connected"]


def test_json_carries_previews_disturbances_applied_inputs_nulls_and_gaps(engine, name, req):
    config = paper_settings(disturbances=[{"name": "wind", "min": 0, "max": 9}])
    put(engine, name, config)
    twin = Loop(config)
    for k, y in [(3, 0.1), (4, None), (5, 0.2), (9, 0.3)]:
        sample = {"y": [y], "r": [[0.5], [0.6]], "d": [k], "applied": [0.01 * k], "k": k}
        u, mode, status = twin.step(**sample)
        expected = {"k": k, "u": u.tolist(), "mode": mode, "status": status}
        assert ask(req, loop=name, **sample) == expected
    assert engine.report(name)["indices"]["missed_samples"] == 3


@pytest.mark.parametrize("envelope", [[], [b""], [b"request 1", b""]])
def test_the_reply_comes_in_the_envelope_of_the_request(engine, loop, envelope):
    with bare_socket(engine.address) as socket:
        socket.send_multipart([*envelope, frame(loop)])
        *returned, reply = socket.recv_multipart()
    assert returned == envelope
    assert struct.unpack("<6BHIIq", reply[:24]) == (0x4B, 2, 129, 2, 0, 1, 0, 0, 9, 0)
    sample_time, hold_time, _, safe = struct.unpack("<4d", reply[24:])
    assert (sample_time, hold_time, safe) == (1.0, 600.0, -0.5)


@pytest.mark.parametrize("envelope", [[], [b""]])
@pytest.mark.parametrize("count", [2, 1000])
def test_a_request_of_several_parts_is_refused(engine, loop, envelope, count):
    with bare_socket(engine.address) as socket:
        socket.send_multipart(envelope + count * [frame(loop)])
        *returned, reply = socket.recv_multipart()
    assert returned == envelope
    assert "one part" in json.loads(reply)["error"]
    assert engine.report(loop)["k"] is None


def test_a_repeated_sample_gets_the_stored_reply_and_is_learned_once(engine, loop, req):
    first = ask(req, loop=loop, k=4, y=[0.1], r=[0.5])
    learned = engine.copy(loop).snapshot()
    assert ask(req, loop=loop, k=4, y=[0.9], r=[-0.5]) == first
    assert engine.copy(loop).snapshot() == learned
    assert ask(req, loop=loop, y=[0.1], r=[0.5])["k"] == 5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"k": 3}, "sample 3 is late"),
        ({"id": "other"}, "another plant"),
        ({"loop": "nowhere"}, "unknown loop 'nowhere'"),
        ({"loop": "../up"}, "no loop name"),
        ({"y": [1, 2]}, "1 value(s) in y, not 2"),
        ({"y": [0] * 300}, "must fit a frame"),
        ({"y": None}, "y is missing"),
        ({"y": ["hot"]}, "y: "),
        ({"r": [[1, 2]]}, "in r, not 1 of 2"),
        ({"r": [[1], [1, 2]]}, "rows of r differ"),
        ({"r": [[1]] * 257}, "1 to 256 rows"),
        ({"d": [1]}, "0 value(s) in d"),
        ({"applied": [1, 2]}, "in applied"),
        ({"k": -1}, "k: "),
        ({"k": 2**63}, "k: "),
        ({"version": 3}, "version"),
        ({"setpoint": [1]}, "setpoint"),
        ({"id": "x" * 300_000}, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause_and_changes_nothing(engine, loop, req, change, cause):
    good = {"loop": loop, "id": 1, "k": 4, "y": [0.1], "r": [0.5]}
    ask(req, **good)
    before = engine.copy(loop).snapshot()
    assert cause in ask(req, **good | {"k": 5} | change)["error"]
    assert engine.copy(loop).snapshot() == before
    assert ask(req, **good | {"k": 5})["status"] == "ok"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda good: good + good[:-8], Cause.MALFORMED),
        (lambda good: good + b"\0", Cause.MALFORMED),
        (lambda good: good[:1] + b"\3" + good[2:], Cause.WRONG_VERSION),
        (lambda good: good * 4097, Cause.TOO_LARGE),
        (lambda good: good + bytes(wire.MAX_MESSAGE), Cause.TOO_LARGE),
    ],
)
def test_a_spoilt_batch_is_refused_whole(engine, loop, req, spoil, cause):
    req.send(spoil(frame(loop)))
    assert wire.read_refusal(req.recv()).cause == cause
    assert engine.report(loop)["k"] is None


def test_one_refusal_in_a_batch_does_not_cost_the_others_their_moves(engine, loop):
    with BatchClient(engine.address, ["nowhere", loop], timeout=30, safe=[1.5]) as client:
        result = client.step([[0.0], [0.0]], [[0.5], [0.5]])
    assert result.u.tolist() == [[1.5], Loop(paper_settings()).step([0.0], [0.5]).u.tolist()]
    assert result.errors["nowhere"].cause == Cause.UNKNOWN_LOOP


def test_shadow_mode_needs_applied(engine, name, req):
    put(engine, name, settings(mode="shadow"))
    assert "applied" in ask(req, loop=name, y=[0.0])["error"]
    assert ask(req, loop=name, y=[0.0], applied=[0.0])["mode"] == "shadow"


def test_any_bytes_get_one_well_formed_reply(engine, loop, req):
    good = frame(loop, k=wire.NEXT, client=0)
    edits = st.lists(st.tuples(st.integers(0, 2 * len(good) - 1), st.integers(0, 255)), max_size=4)

    @seeded
    @given(edits, st.sampled_from([len(good), 2 * len(good)]) | st.integers(0, 120), st.binary())
    def check(edits, length, noise):
        message = bytearray(2 * good)
        for place, byte in edits:
            message[place] = byte
        for request in (bytes(message[:length]), noise):
            req.send(request)
            reply = req.recv()
            if request[:1] != b"K":
                assert json.loads(reply)["error"]
                continue
            parts = list(wire.split_replies(reply))
            assert b"".join(parts) == reply
            for part in parts:
                if part[2] == wire.MOVE:
                    assert -2 <= wire.read_move(part).u[0] <= 2
                else:
                    assert part[2] == wire.RELEASED or str(wire.read_refusal(part))

    check()


def test_any_json_gets_an_error_or_a_move_within_limits(engine, loop, req):
    scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
    anything = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2), max_leaves=4)
    value = st.lists(st.floats(), min_size=1, max_size=1) | anything
    optional = dict.fromkeys(["r", "d", "applied", "wait", "release"], value)

    @seeded
    @given(st.fixed_dictionaries({"loop": st.just(loop), "y": value}, optional=optional))
    def check(request):
        reply = ask(req, **request)
        assert reply.get("error") or reply.get("released") or -2 <= reply["u"][0] <= 2

    check()
    req.send(b'{"y": ' + b"[" * 100_000)
    assert "recursion" in json.loads(req.recv())["error"]


def test_two_plants_cannot_drive_one_loop_until_the_first_closes(engine, loop):
    with StepClient(engine.address, loop, timeout=30) as second:
        with StepClient(engine.address, loop, timeout=30) as first:
            drive(first.step, Lag(), 5)
            with pytest.raises(StepError, match="another plant"):
                second.step([0.0], [0.5])
        assert second.step([0.0], [0.5]).status == "ok"
    assert engine.report(loop)["indices"]["missed_samples"] >= 1  # so the change is not learned


@pytest.mark.parametrize("ids", [({"id": 1}, {"id": 2}), ({}, {})], ids=["ids", "no ids"])
def test_a_plant_that_died_can_restart_once_its_lease_lapses(engine, name, req, ids):
    put(engine, name, paper_settings(sample_time=0.01))
    ask(req, loop=name, k=70, y=[0.0], **ids[0])
    eventually(lambda: not engine.report(name)["connected"])
    assert ask(req, loop=name, k=0, y=[0.0], **ids[1])["k"] == 0


@pytest.mark.parametrize(
    ("before", "after"),
    [({"id": 1, "k": 70}, {"id": 2, "k": 0}), ({"id": 1, "k": 0}, {"id": 2, "k": 3}), ({}, {})],
    ids=["k starts again", "k is a little further on", "no k and no id"],
)
def test_the_loop_is_told_how_long_a_restarted_plant_was_away(engine, name, req, before, after):
    put(engine, name, paper_settings(sample_time=0.01))
    ask(req, loop=name, y=[0.0], **before)
    eventually(lambda: not engine.report(name)["connected"])
    ask(req, loop=name, y=[0.0], **after)
    rows = engine.history(name).rows()
    assert rows.skipped[1] == pytest.approx((rows.time[1] - rows.time[0]) / 0.01, abs=2)


def test_a_report_gives_the_last_refusal(engine, loop, req):
    assert engine.report(loop)["last_refusal"] is None
    began, error = time.time(), ask(req, loop=loop, y=[1, 2])["error"]
    refusal = engine.report(loop)["last_refusal"]
    assert refusal["reason"] == error
    assert began <= refusal["time"] <= time.time()


def test_deleting_a_loop_sends_its_plant_to_the_safe_inputs(engine, loop, req):
    ask(req, loop=loop, id=1, y=[0.0], r=[0.5])
    engine.delete(loop)
    reply = ask(req, loop=loop, id=1, y=[0.0], r=[0.5])
    assert (reply["u"], reply["status"]) == ([-0.5], "loop_deleted")
    assert "unknown loop" in ask(req, loop=loop, id=2, y=[0.0])["error"]
    with pytest.raises(UnknownLoopError):
        engine.report(loop)
    assert put(engine, loop, paper_settings())
    assert ask(req, loop=loop, id=1, y=[0.0], r=[0.5])["status"] == "ok"


@pytest.mark.parametrize("role", ["inputs", "outputs", "disturbances"])
@pytest.mark.parametrize("order", [[0], [1, 0], [0, 1, 2]], ids=["removed", "reordered", "added"])
def test_signals_change_only_while_no_plant_is_connected(engine, name, role, order):
    def config(**chosen):
        three = settings(3, mode="manual", hold_time=600)
        three["disturbances"] = [y | {"name": f"d{i}"} for i, y in enumerate(three["outputs"])]
        roles = ("inputs", "outputs", "disturbances")
        return three | {r: [three[r][i] for i in chosen.get(r, [0, 1])] for r in roles}

    put(engine, name, config())
    with StepClient(engine.address, name, 30) as client:
        client.step([0, 0], d=[0, 0])
        with pytest.raises(ValueError, match="disconnect it"):
            put(engine, name, config(**{role: order}))
        assert client.step([0, 0], d=[0, 0]).status == "ok"
    put(engine, name, after := config(**{role: order}))
    with StepClient(engine.address, name, 30) as client:
        y, d = ([0] * len(after[key]) for key in ("outputs", "disturbances"))
        assert len(client.step(y, d=d).u) == len(after["inputs"])


def test_a_setpoint_is_refused_while_steps_carry_r(engine, loop, req):
    ask(req, loop=loop, y=[0.0], r=[0.5])
    with pytest.raises(ValueError, match="carry r"):
        engine.command(loop, "set_setpoint", [0.2])
    ask(req, loop=loop, y=[0.0])
    engine.command(loop, "set_setpoint", [0.2])
    ask(req, loop=loop, y=[0.0])
    assert engine.history(loop).rows().setpoint[:, 0] == pytest.approx([0.5, 0.5, 0.2])


def test_putting_the_same_configuration_again_changes_nothing(engine, loop, req):
    ask(req, loop=loop, y=[0.0], r=[0.5])
    engine.command(loop, "set_mode", "manual")
    before = engine.copy(loop).snapshot()
    assert not put(engine, loop, paper_settings(hold_time=600))
    assert engine.copy(loop).snapshot() == before


def test_flooding_deaf_and_garbage_clients_do_not_starve_the_others(engine, loop):
    put(engine, f"{loop}-flooded", paper_settings())
    messages = [[frame(f"{loop}-flooded", k=wire.NEXT)], [b"\xff" * 5000], [b"part"] * 200]
    stop, sent = threading.Event(), [0] * len(messages)

    def flood(index):
        with bare_socket(engine.address) as socket:
            while not stop.is_set() and sent[index] < 200_000:
                if socket.poll(50, zmq.POLLOUT):
                    socket.send_multipart(messages[index])
                    sent[index] += 1

    threads = [threading.Thread(target=flood, args=(i,)) for i in range(len(messages))]
    for thread in threads:
        thread.start()
    try:
        eventually(lambda: min(sent) > 1000)
        with StepClient(engine.address, loop, timeout=10) as client:
            moves = drive(client.step, Lag(), 30)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert np.array_equal(moves, drive(Loop(paper_settings()).step, Lag(), 30))


def test_reports_count_and_time_every_step(engine, loop):
    assert engine.reports()[loop]["step_time"]["p50"] is None
    with StepClient(engine.address, loop, timeout=30) as client:
        drive(client.step, Lag(), 50)
        report = engine.reports()[loop]
    times = report["step_time"]
    assert (report["k"], report["connected"], report["setpoint_from_steps"]) == (49, True, True)
    assert times["count"] == sum(times["buckets"]) == 50
    assert 0 < times["p50"] <= times["p99"] <= times["max"] <= times["sum"]
