import os
import shutil
import socket
import subprocess
import sysconfig
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pytest

from tests.engine.rig import eventually

ROOT = Path(__file__).parents[2]
C_CLIENT = ROOT / "clients/c"

wait_until = partial(eventually, timeout=180)  # these tests wait for whole processes to start


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def need(is_there, what):
    """Skips where a tool is missing, except in CI, which must have them all."""
    if not is_there:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def need_libzmq():
    need(shutil.which("cc"), "a C compiler")
    header = subprocess.run(["cc", "-E", "-"], input=b"#include <zmq.h>", capture_output=True)
    need(header.returncode == 0, "libzmq's headers (libzmq3-dev)")


def compile_c(output, *arguments):
    need(shutil.which("cc"), "a C compiler")
    if "-lzmq" in arguments:
        need_libzmq()
    subprocess.run(["cc", "-std=c11", "-O2", "-o", output, *arguments, "-lm"], check=True)
    return output


def script(name):
    return str(Path(sysconfig.get_path("scripts"), name))


@contextmanager
def running(*command, **options):
    """A process that does not outlive the test."""
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(60)
            process.kill()
