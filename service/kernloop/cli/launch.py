"""Run `kernloop serve` as a child process, for the demo, tests and benchmarks."""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from kernloop.cli.serve import READY


class Daemon:
    """Starts a daemon, on free ports unless told, and returns once it answers steps.

    `options` go to `kernloop serve`. Its logs are appended to the file `log`, or share our stderr.
    `http` and `step` are its real addresses: pass them to a new Daemon to restart in place.
    """

    def __init__(
        self,
        data: Path,
        *options: str | Path,
        http: str = "127.0.0.1:0",
        step: str = "tcp://127.0.0.1:0",
        log: Path | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float = 600.0,
    ) -> None:
        self.data, self.log = data, log
        addresses = ["--http", http.removeprefix("http://"), "--step", step]
        with open(log or os.devnull, "ab") as log_file:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "kernloop",
                    "serve",
                    "--data",
                    data,
                    *addresses,
                    *options,
                ],
                stdin=subprocess.PIPE,  # it closes when we die, however we die
                stdout=subprocess.PIPE,
                stderr=log_file if log else None,
                env={**os.environ, "KERNLOOP_STOP_WITH_STDIN": "1", **(env or {})},
                text=True,
            )
        try:
            self.http, self.step = self._wait_until_ready(timeout)
        except BaseException:
            self.stop()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> int:
        """Shut down cleanly, if it still runs, and return its exit code."""
        with self.process:
            self.process.terminate()
            try:
                return self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.process.kill()
                return self.process.wait()

    def _wait_until_ready(self, timeout: float) -> tuple[str, str]:
        assert self.process.stdout
        deadline = threading.Timer(timeout, self.process.kill)
        deadline.start()
        try:
            for line in self.process.stdout:
                if ready := re.match(READY.format(http=r"(\S+)", step=r"(\S+)"), line):
                    return ready[1], ready[2]
        finally:
            deadline.cancel()
        code = self.process.wait()
        last_words = self.log.read_text().splitlines()[-1:] if self.log else []
        raise RuntimeError(" ".join([f"the daemon did not start (exit code {code})", *last_words]))
