"""Identifies one uploaded log, at the lowest priority and in bounded memory.

Run as `python -m kernloop.api.identify_worker FOLDER OPTIONS`. It prints JSON lines: progress,
then a result or an error.
"""

import base64
import io
import json
import os
import resource
import shutil
import sys
import threading
from pathlib import Path
from typing import Any

from kernloop.identification.report import split_columns
from kernloop.logs import configure_logging
from kernloop_client.errors import explain

MAX_MEMORY_BYTES = 4 * 2**30


def say(**message: Any) -> None:
    print(json.dumps(message), flush=True)


def end_with_the_daemon(folder: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def work(options: dict[str, Any]) -> None:
    from kernloop.identification.identify import identify  # only now, at the low priority

    result = identify(
        Path("log"),
        split_columns(options["inputs"]),
        split_columns(options["outputs"]),
        sample_time=options["sample_time"],
        kind=options["model"],
        test=Path("test") if Path("test").exists() else None,
        time=options["time"],
        progress=lambda fraction, stage: say(progress=fraction, stage=stage),
    )
    picture = io.BytesIO()
    if options["plot"]:
        result.plot(picture)
    plot = base64.b64encode(picture.getvalue()).decode() or None
    say(report=result.report.model_dump(), model=result.file.model_dump(), plot=plot)


def main(folder: str, options: str) -> None:
    os.nice(19)
    if sys.platform == "linux":  # elsewhere this limit does not cover mapped memory
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    configure_logging()
    threading.Thread(target=end_with_the_daemon, args=[folder], daemon=True).start()
    os.chdir(folder)  # so that messages name no path of the daemon's machine
    try:
        work(json.loads(options))
    except ValueError as error:
        say(error=explain(error))
    except MemoryError:
        say(error=f"this log needs over {MAX_MEMORY_BYTES >> 30} GiB of memory")


if __name__ == "__main__":
    main(*sys.argv[1:])
