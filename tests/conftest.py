import pytest

from kernloop.cli.launch import Daemon
from kernloop_client.management import ManagementClient


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("daemon")
    with Daemon(folder / "data", log=folder / "daemon.log") as daemon:
        yield daemon


@pytest.fixture
def daemon(shared_daemon):
    """A running daemon with no loops. To stop or kill one, start a `Daemon` of your own."""
    yield shared_daemon
    with ManagementClient(shared_daemon.http) as client:
        for loop in client.loops():
            client.delete(loop["name"])


@pytest.fixture
def management(daemon):
    with ManagementClient(daemon.http) as client:
        yield client
