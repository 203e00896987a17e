import itertools

import pytest
import zmq

from kernloop.engine.handle import Engine
from tests.engine.rig import bare_socket, paper_settings, put

_numbers = itertools.count()


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    """Shared, so tests name their loops with `name`."""
    with Engine(tmp_path_factory.mktemp("engine"), "tcp://127.0.0.1:0") as started:
        yield started.wait_ready()


@pytest.fixture
def name():
    return f"loop-{next(_numbers)}"


@pytest.fixture
def loop(engine, name):
    """The name of a new kpca-nn loop, whose lease outlasts any test."""
    put(engine, name, paper_settings(hold_time=600))
    return name


@pytest.fixture
def req(engine):
    with bare_socket(engine.address, zmq.REQ) as socket:
        yield socket


@pytest.fixture
def start(tmp_path):
    """Starts engines of the test's own, one after another on one folder and one address."""
    engines = []

    def start_engine(**options):
        address = engines[-1].address if engines else "tcp://127.0.0.1:0"
        engines.append(Engine(tmp_path / "data", address, **options))
        return engines[-1].wait_ready()

    yield start_engine
    for engine in engines:
        engine.close()
