import httpx
import pytest

from kernloop.cli.launch import Daemon
from kernloop.engine.keys import make_keys


@pytest.fixture
def http(daemon):
    with httpx.Client(base_url=daemon.http, timeout=300) as client:
        yield client


@pytest.fixture(scope="session")
def locked(tmp_path_factory):
    """A daemon with keys. Its token is `locked.token`."""
    folder = tmp_path_factory.mktemp("locked")
    make_keys(folder / "keys")
    with Daemon(folder / "data", "--keys", folder / "keys", log=folder / "log") as daemon:
        daemon.keys = folder / "keys"
        daemon.token = (daemon.keys / "token").read_text().strip()
        yield daemon
