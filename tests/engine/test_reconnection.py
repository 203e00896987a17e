"""Every client comes back by itself: after a refused key, and after a path that went dead."""

import asyncio
import contextlib
import select
import socket
import threading
import time

import pytest
from structlog.testing import capture_logs

from kernloop.engine import keys
from kernloop_client import AsyncStepClient, StepClient
from tests.edge.c_client import CClient
from tests.edge.tools import C_CLIENT, compile_c
from tests.engine.rig import eventually, paper_settings, put

KINDS = ("python", "asyncio", "c")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    output = tmp_path_factory.mktemp("c") / "libkernloop.so"
    return compile_c(output, "-shared", "-fPIC", C_CLIENT / "kernloop.c", "-lzmq")


@contextlib.contextmanager
def clients(library, address, **options):
    """Gives a call that steps one client of each kind, and says which of them were answered."""
    options |= {"timeout": 0.3, "safe": [0]}
    with (
        asyncio.Runner() as runner,
        StepClient(address, "python", **options) as blocking,
        CClient(library, address, "c", **options) as native,
    ):
        waiting = AsyncStepClient(address, "asyncio", **options)
        steps = blocking.step, lambda y: runner.run(waiting.step(y)), native.step
        yield lambda: [not step([0.0]).status.startswith("daemon") for step in steps]
        runner.run(waiting.close())


class Nat:
    """Relays TCP, and forgets a flow without a word: once it is idle, or when told to."""

    def __init__(self, address, idle):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self._target, self._idle = ("127.0.0.1", int(address.rpartition(":")[2])), idle
        self.flows, self._sockets, self._running = {}, [self._listener], True
        self._thread = threading.Thread(target=self._relay)
        self._thread.start()

    def _relay(self):
        while self._running:
            for end in select.select([self._listener, *self.flows], [], [], 0.05)[0]:
                now, flows = time.monotonic(), self.flows
                if end is self._listener:
                    near, far = end.accept()[0], socket.create_connection(self._target)
                    flows |= {near: (far, now), far: (near, now)}
                    self._sockets += near, far
                elif flow := flows.get(end):  # it stays listed meanwhile, since tests look
                    with contextlib.suppress(OSError):
                        if now - flow[1] < self._idle and (data := end.recv(1 << 16)):
                            flow[0].sendall(data)
                            flows[end] = flow[0], now
                            continue
                    del flows[end]

    def close(self):
        self._running = False
        self._thread.join()
        for each in self._sockets:
            each.close()


def test_a_refused_plant_is_logged_and_is_answered_once_its_key_is_allowed(
    start, library, tmp_path
):
    keys.make_keys(tmp_path)
    allowed = (tmp_path / "allowed").read_text()
    (tmp_path / "allowed").write_text("")
    engine = start(keys=tmp_path)
    for kind in KINDS:
        put(engine, kind, paper_settings())
    with capture_logs() as logs, clients(library, engine.address, keys=tmp_path / "plant") as step:
        assert not any(step())
        eventually(lambda: any("`allowed`" in entry.get("reason", "") for entry in logs))
        with StepClient(engine.address, "python", safe=[0]):
            eventually(lambda: len({entry.get("reason") for entry in logs}) > 1)
        (tmp_path / "allowed").write_text(allowed)
        eventually(lambda: all(step()))


def test_an_idle_flow_is_kept_alive_and_a_dead_one_is_replaced(start, library):
    engine = start()
    for kind in KINDS:
        put(engine, kind, paper_settings())
    with contextlib.closing(Nat(engine.address, 2)) as nat, clients(library, nat.address) as step:
        eventually(lambda: all(step()))
        first = set(nat.flows)
        time.sleep(3)
        eventually(lambda: all(step()))
        assert set(nat.flows) == first
        nat.flows = {}
        eventually(lambda: not any(step()))
        eventually(lambda: all(step()))
