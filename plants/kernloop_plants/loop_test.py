"""Watch running loops over REST, and exit with 0 only if every one tracks its setpoints."""

import argparse
import os
import time

import numpy as np

from kernloop_client import ManagementClient
from kernloop_client.command import run_command
from kernloop_client.management import DEFAULT_URL, Json, ManagementError
from kernloop_client.sharding import shard

WINDOW = 400  # samples in a row, all in auto with the status ok
# The mean error, over that of an output that just rests at its setpoint's median.
LARGEST_RELATIVE_ERROR = 0.5


def relative_error(history: Json) -> float:
    """The worst output's. Row k's setpoint is what the output should be in row k + 1."""
    y, r = (np.array([o[key] for o in history["outputs"]], float) for key in ("y", "setpoint"))
    at_rest = np.abs(r - np.median(r, axis=1, keepdims=True)).mean(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.max(np.abs(y[:, 1:] - r[:, :-1]).mean(axis=1) / at_rest))


def judge(url: str, loop: str, since: float) -> tuple[bool, str]:
    """Whether a loop tracks, and why. An earlier run's samples do not count."""
    try:
        with ManagementClient(url) as daemon:
            history = daemon.history(loop, WINDOW)
    except ManagementError as error:
        if error.status_code != 404:
            raise
        return False, str(error)
    if (fresh := sum(stamp > since for stamp in history["time"])) < WINDOW:
        return False, f"only {fresh} of {WINDOW} samples came"
    if trouble := {*history["mode"], *history["status"]} - {"auto", "ok"}:
        return False, f"it was in {', '.join(sorted(trouble))}"
    ratio = relative_error(history)
    return ratio <= LARGEST_RELATIVE_ERROR, f"relative error {ratio:.3f}"


def watch(loops: list[str], shards: int, timeout: float) -> int:
    started, url = time.time(), os.environ.get("KERNLOOP_URL") or DEFAULT_URL
    while True:
        verdicts = {
            loop: judge(url.replace("{shard}", str(shard(loop, shards))), loop, started)
            for loop in loops
        }
        all_track = all(tracks for tracks, _ in verdicts.values())
        if all_track or time.time() > started + timeout:
            break
        time.sleep(1)
    for loop, (tracks, reason) in verdicts.items():
        print(f"{loop} {'tracks' if tracks else 'does not track'}: {reason}")
    return 0 if all_track else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loops", nargs="+", help="loops whose setpoints move")
    parser.add_argument("--timeout", type=float, default=300, help="seconds (default: 300)")
    parser.add_argument("--shards", type=int, default=1, help="fills {shard} in $KERNLOOP_URL")
    arguments = vars(parser.parse_args())
    raise SystemExit(run_command("loop-test", lambda: watch(**arguments)))
