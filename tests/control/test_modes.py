import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from kernloop import Loop
from kernloop.config import LoopConfig
from tests.control.rig import Bench, Lags, config_for

LAWS = ["predictive", "kpca-nn", "pid"]
seeded = settings(derandomize=True, deadline=None, database=None)


def test_by_default_nothing_moves_until_someone_asks():
    config = config_for(Lags())
    del config["mode"]
    loop = Loop(config)
    assert [loop.step([40], [70]).u[0] for _ in range(100)] == [50] * 100
    loop.set_manual([20])
    assert loop.step([40], [70]) == ([20], "manual", "ok")


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("first", ["manual", "shadow", "auto"])
@pytest.mark.parametrize("second", ["manual", "auto"])
def test_modes_change_without_a_bump(law, first, second):
    bench = Bench(controller={"law": law}).settled()
    if first == "shadow":
        bench.run(1, report=True)
    bench.loop.set_mode(first)
    if first == "manual":
        bench.loop.set_manual([35])
    bench.run(80, 60, actuator=lambda u: np.array([35.0]) if first == "shadow" else u, report=True)
    held = bench.u
    bench.loop.set_mode(second)
    run = bench.run(150, 60, report=True)
    assert run.u[:2] == pytest.approx(held[0], abs=0.1 if first != second else 1.5)
    assert run.y[-1] == pytest.approx(60 if second == "auto" else 50 + 0.8 * (held - 50), abs=0.4)


def test_shadow_learns_from_another_driver_advises_and_then_needs_no_plant_test():
    bench = Bench(Lags(delay=2), mode="shadow")
    with pytest.raises(ValueError, match="applied"):
        bench.run(1)
    for level in [*np.random.default_rng(3).uniform(35, 65, 12), 50, 50]:
        run = bench.run(30, 60, actuator=lambda u, level=level: np.array([level]), report=True)
    assert run.u[-1] > 62.5  # more than the steady input for 60
    bench.loop.set_mode("auto")
    run = bench.run(100, 60)
    assert set(run.status) == {"ok"} and run.y[-1] == pytest.approx(60, abs=0.2)


def test_shadow_is_refused_for_a_plant_that_sends_no_applied():
    bench = Bench().settled()
    for change in (
        lambda: bench.loop.set_mode("shadow"),
        lambda: bench.loop.reconfigure(bench.config | {"mode": "shadow"}),
    ):
        with pytest.raises(ValueError, match="applied"):
            change()
    assert bench.loop.config.mode == "auto" and set(bench.run(10).status) == {"ok"}


@pytest.mark.parametrize("mode", ["manual", "shadow"])
def test_with_no_setpoint_auto_stays_where_it_takes_over(mode):
    bench = Bench(mode=mode)
    bench.run(150, None, actuator=lambda u: np.array([70.0]), report=True)
    bench.loop.set_mode("auto")
    assert bench.run(400, None).y[-1] == pytest.approx(66, abs=0.3)


@pytest.mark.parametrize("change", [{"input": {"max": 80}}, {"output": {"min": -50}}])
def test_a_change_of_limits_keeps_the_gain_the_way_back_and_a_running_test(change):
    bench = Bench().settled()
    for r in (60, 45, 50):
        bench.run(80, r)
    bench.loop.load_model(*bench.loop.export_model())
    bench.loop.reconfigure(config_for(bench.plant, **change))
    assert bench.loop.report()["model"]["can_roll_back"]
    for _ in range(2):
        assert bench.loop.learned()["gains"][0][0] == pytest.approx(0.8, rel=0.05)
        assert bench.run(100, 55).y[-1] == pytest.approx(55, abs=0.3)
        if bench.loop.report()["model"]["can_roll_back"]:
            bench.loop.rollback()
    bench.loop.set_mode("manual")
    bench.loop.commission()
    bench.run(5)
    bench.loop.reconfigure(bench.config)
    assert bench.run(1).status == "commissioning"


def test_with_no_setpoint_the_loop_holds_the_plant_where_it_found_it():
    bench = Bench(Lags(rest=42))
    assert bench.run(300, None).y[-1] == pytest.approx(42, abs=0.3)
    bench.loop.set_setpoint([55])
    assert bench.run(80, None).y[-1] == pytest.approx(55, abs=0.2)


def test_a_repeated_sample_gets_the_same_answer_and_a_late_one_is_refused():
    bench, twin = Bench().settled(), Bench().settled()
    assert bench.loop.step([70], [30], k=bench.k - 1).u == bench.u
    for bad, cause in (
        ({"y": [50], "k": 3}, "late"),
        ({"y": [50, 50]}, "y needs 1"),
        ({"y": [50], "r": [[1, 2]]}, "r needs"),
        ({"y": [50], "d": [1]}, "d needs 0"),
        ({"y": [50], "applied": [1, 2]}, "applied needs 1"),
    ):
        with pytest.raises(ValueError, match=cause):
            bench.loop.step(**bad)
    assert bench.loop.report() == twin.loop.report()
    assert np.array_equal(bench.run(50, 60).u, twin.run(50, 60).u)


@pytest.mark.parametrize(
    "change",
    [
        {"controller": {"speed": 0.5}},
        {"controller": {"law": "pid"}},
        {"controller": {"law": "kpca-nn"}},
        {"model": {"kind": "rbf"}},
        {"input": {"max": 90, "rate": 10}},
        {"output": {"min": 20, "name": "renamed"}},
        {"settling_time": 900},
    ],
)
def test_a_change_of_configuration_keeps_what_was_learned_and_makes_no_bump(change):
    bench = Bench().settled(60)
    bench.loop.reconfigure(config_for(bench.plant, **change))
    run = bench.run(40, 60)
    assert run.u[:3] == pytest.approx(62.5, abs=1.5) and run.y == pytest.approx(60, abs=0.3)
    run = bench.run(200, 52)
    assert set(run.status) == {"ok"} and run.y[-1] == pytest.approx(52, abs=0.3)


@pytest.mark.parametrize("law", LAWS)
def test_a_new_kind_of_model_is_fitted_without_a_plant_test(law):
    bench = Bench(Lags(lags=(3,)))  # quick, so that the valve's bend plainly earns a network
    for r in (58, 40, 62, 44, 50):
        bench.run(80, r, actuator=lambda u: 50 + 30 * np.expm1((u - 50) / 30))
    assert bench.loop.report()["model"]["kind"] == "kpca"
    bench.loop.reconfigure(bench.config | {"controller": {"law": law}, "model": {"kind": "linear"}})
    assert set(bench.run(150).status) == {"ok"}
    assert bench.loop.report()["model"]["kind"] == "linear"


def test_the_same_configuration_or_a_bad_one_changes_nothing():
    bench = Bench().settled()
    bench.loop.set_mode("manual")
    snapshot = bench.loop.snapshot()
    bench.loop.reconfigure(bench.config)
    with pytest.raises(ValueError, match="safe"):
        bench.loop.reconfigure(config_for(bench.plant, input={"safe": 101}))
    assert bench.loop.snapshot() == snapshot


FLOATS = st.one_of(st.floats(), st.floats(0, 100), st.floats(49, 51))
ACTIONS = st.one_of(
    st.tuples(
        st.just("step"), FLOATS, FLOATS, st.none() | FLOATS, st.sampled_from([0, 0, 3, 10**9])
    ),
    st.tuples(st.just("run"), st.integers(1, 25)),
    st.tuples(st.just("set_mode"), st.sampled_from(["manual", "shadow", "auto"])),
    st.tuples(st.sampled_from(["set_manual", "set_setpoint"]), FLOATS),
    st.tuples(st.just("freeze"), st.booleans()),
    st.tuples(st.sampled_from(["acknowledge", "rollback", "commission", "abort_commissioning"])),
)


@pytest.fixture(scope="module")
def snapshots():
    benches = [Bench(controller={"law": law}, input={"rate": 4, "safe": 7}) for law in LAWS]
    return [benches[0].loop.snapshot()] + [bench.settled().loop.snapshot() for bench in benches]


@settings(seeded, max_examples=300)
@given(start=st.integers(0, 3), actions=st.lists(ACTIONS, min_size=5, max_size=40))
def test_u_is_finite_and_within_its_limits_and_rates_whatever_comes_in(snapshots, start, actions):
    loop = Loop.restore(snapshots[start])
    k = loop.report()["samples"] - 1
    places = [loop.report()["u"][0]]  # where the actuator may be

    def step(y, r, applied, gap):
        nonlocal k, places
        gap *= loop.report()["samples"] > 0
        k += 1 + gap
        result = loop.step([y], [r], None, None if applied is None else [applied], k)
        if applied is not None and -100 <= applied <= 200:
            places.append(np.clip(applied, 0, 100))
        elif gap > 3 and result.mode != "shadow":  # its client has long since gone safe
            places = [7]
        tripped = result.u == 7 and result.status not in ("ok", "commissioning", "fallback")
        assert 0 <= result.u[0] <= 100
        assert tripped or np.abs(result.u - places).min() <= 4 + 1e-9
        is_elsewhere = result.mode == "shadow" or result.status == "not_following"
        places = [result.u[0], *(places[-1:] if is_elsewhere else [])]

    for name, *arguments in actions:
        try:
            if name == "step":
                step(*arguments)
            elif name == "run":
                for _ in range(*arguments):
                    step(50.0, 55.0, places[0], 0)
            else:
                getattr(loop, name)(*arguments)
        except ValueError as error:
            assert not isinstance(error, np.linalg.LinAlgError)
    json.dumps(loop.report(), allow_nan=False)


NUMBERS = st.one_of(st.floats(), st.sampled_from([0, 1, 50, 100, 1e-6, 1e9, -1e15, 1e15]))


@settings(seeded, max_examples=300)
@given(
    top=st.dictionaries(st.sampled_from(["sample_time", "settling_time", "hold_time"]), NUMBERS),
    valve=st.dictionaries(
        st.sampled_from(["min", "max", "safe", "rate", "probe"]), NUMBERS, max_size=2
    ),
    sensor=st.dictionaries(st.sampled_from(["min", "max", "weight"]), NUMBERS, max_size=2),
)
def test_a_configuration_is_either_refused_or_runs(top, valve, sensor):
    try:
        config = LoopConfig(**config_for(Lags(), valve, sensor, **top))
    except ValidationError:
        return
    loop, (limits,) = Loop(config), config.inputs
    for y in (50, 51, 49):
        assert limits.min <= loop.step([y], [50]).u[0] <= limits.max
