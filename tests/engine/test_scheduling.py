import platform
import re
from pathlib import Path

import pytest

from kernloop.engine.scheduling import SHORTEST_SLICE

KERNEL = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))


@pytest.mark.skipif(platform.system() != "Linux" or KERNEL < (6, 12), reason="needs Linux 6.12")
def test_the_engine_and_its_socket_thread_run_on_the_shortest_slice(engine):
    tasks = Path(f"/proc/{engine.pid}/task")
    (socket_thread,) = (t for t in tasks.iterdir() if "IO" in (t / "comm").read_text())
    for task in (tasks / str(engine.pid), socket_thread):
        assert re.search(rf"se\.slice\s*:\s*{SHORTEST_SLICE}\n", (task / "sched").read_text())
