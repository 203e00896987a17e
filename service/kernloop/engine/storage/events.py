"""What happened to a loop, read from its journal: statuses, modes, commands and models."""

import contextlib
import functools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from kernloop.config import LoopConfig
from kernloop.engine.event import Event
from kernloop.engine.storage import records
from kernloop.engine.storage.journal import Journal
from kernloop.engine.storage.records import Segment
from kernloop.engine.storage.rows import Rows, read_rows
from kernloop_client.codes import ALARM_CODES, Status
from kernloop_client.wire import MODES, STATUSES

# A warning that comes back within this many samples is the same event. Fewer would let a flickering
# sensor bury the list, and more would hide separate faults.
EPISODE = 20
_NOT_WARNINGS = {
    Status.OK: ("status", "all is well"),
    Status.COMMISSIONING: ("status", "the plant test is running"),
    Status.DISABLED: ("status", "the plant is stopped, or something else has the actuators"),
    Status.FALLBACK: ("model", "the model is withdrawn, and the PID drives"),
}
_COMMANDS = {
    "set_setpoint": ("operator", "setpoint set to {}"),
    "set_manual": ("operator", "manual value set to {}"),
    "set_mode": ("mode", "mode set to {}"),
    "acknowledge": ("operator", "alarm acknowledged"),
    "commission": ("operator", "plant test started"),
    "abort_commissioning": ("operator", "plant test stopped"),
    "pause_program": ("operator", "program paused"),
    "resume_program": ("operator", "program resumed"),
    "load_model": ("model", "a model file was loaded"),
    "rollback": ("model", "rolled back to the previous model"),
}


def read_events(
    folder: Path, name: str, since: float | None, until: float | None, last: int
) -> list[Event]:
    """The newest `last` events in a range of unix times, oldest first."""
    since, until = -math.inf if since is None else since, math.inf if until is None else until
    journal, found = Journal.open(folder, name), list[Event]()
    for number in reversed(journal.between(since, until)):
        with contextlib.suppress(OSError, ValueError):  # just pruned, or its checkpoint is damaged
            if journal.is_closed(number):
                events = _in_file(path := journal.path(number), path.stat().st_mtime_ns)
            else:
                events = _in_segment(journal.read(number))
            found[:0] = [event for event in events if since <= event["time"] <= until]
        if len(found) >= last:
            break
    return found[-last:]


@functools.lru_cache(maxsize=1024)
def _in_file(path: Path, modified: int) -> list[Event]:
    """Kept, because a page asks every few seconds, and a quiet loop's whole journal is searched."""
    return _in_segment(Segment(bytearray(path.read_bytes())))


def _in_segment(segment: Segment) -> list[Event]:
    checkpoint = segment.checkpoint()
    config, slot = LoopConfig.model_validate_json(checkpoint["config"]), checkpoint["slot"]
    steps = np.flatnonzero(segment.kinds == records.STEP)
    rows = read_rows(segment, segment.starts[steps], config)
    placed: list[tuple[int, Event]] = []  # each with the number of its record

    def add(index: int, kind: Any, name: str, text: str) -> None:
        row = int(steps.searchsorted(index, "right")) - 1
        k = int(rows.k[row]) if row >= 0 else slot["k"]
        time = float(segment.floats[segment.starts[index] + records.TIME])
        placed.append(
            (index, Event(time=time, k=k if k >= 0 else None, kind=kind, name=name, text=text))
        )

    for row, *what in _status_changes(rows, slot["status"]):
        add(steps[row], *what)
    ordered = {}  # the mode that an operator asked for, by the first row that it applies to
    for index in np.flatnonzero(segment.kinds == records.COMMAND).tolist():
        command, arguments = msgpack.unpackb(segment.payload(index))  # models stay packed
        if command == records.NOTE and arguments[0] == "reason":
            named = [item for item in placed if item[0] < index and item[1]["name"] == arguments[1]]
            for _, event in named[-1:]:
                event["text"] = arguments[2]
        elif command == records.NOTE:
            add(index, *arguments)
        elif words := _in_words(command, arguments, config):
            add(index, words[0], command, words[1])
            if command == "set_mode":
                ordered[int(steps.searchsorted(index))] = arguments[0]
    first = slot["mode"] if slot["k"] >= 0 else rows.mode[:1]
    for row in np.flatnonzero(np.diff(rows.mode, prepend=first)).tolist():
        if ordered.get(row) != (mode := MODES[rows.mode[row]]):
            add(steps[row], "mode", mode, f"the mode is now {mode}")
    return [event for _, event in sorted(placed, key=lambda item: item[0])]


def _status_changes(rows: Rows, before: int) -> Iterator[tuple[int, str, str, str]]:
    """The row at which each status begins, and the event's kind, name and text."""
    statuses = np.append(before, rows.status)
    for code in np.unique(rows.status).tolist():
        is_warning = code not in ALARM_CODES and code not in _NOT_WARNINGS
        if code == Status.OK:
            faults = np.flatnonzero(statuses != Status.OK)
            is_over = np.diff(faults, append=np.inf) > EPISODE
            is_over |= np.isin(statuses[faults], ALARM_CODES) & (np.diff(faults, append=np.inf) > 1)
            begins = faults[is_over] + 1
        else:
            seen = np.flatnonzero(statuses == code)
            begins = seen[np.diff(seen, prepend=-np.inf) > (EPISODE if is_warning else 1)]
        name = STATUSES[code]
        plain = "warning" if is_warning else "alarm", name.replace("_", " ")
        kind, text = _NOT_WARNINGS.get(code, plain)
        for place in begins[(begins > 0) & (begins < statuses.size)]:
            yield place - 1, kind, name, text


def _in_words(command: str, arguments: list[Any], config: LoopConfig) -> tuple[str, str] | None:
    match command, arguments:
        case "land", _:
            return None  # a note follows if the model was used
        case "configure", [new, model, _]:
            changes = list(_changes("", config.model_dump(), LoopConfig(**new).model_dump()))
            return "operator", "; ".join(
                changes + ["a model file was loaded"] * (model is not None)
            )
        case "freeze", _:
            return "operator", "learning frozen" if all(arguments) else "learning resumed"
        case "set_program", [segments]:
            return "operator", "program started" if segments else "program deleted"
        case "set_setpoint" | "set_manual", [list(values)]:
            arguments = [", ".join(f"{value:g}" for value in values)]
    kind, text = _COMMANDS.get(command, ("operator", command.replace("_", " ")))
    return kind, text.format(*arguments)


def _changes(key: str, old: Any, new: Any) -> Iterator[str]:
    if key in ("inputs", "outputs", "disturbances"):
        old, new = ({signal["name"]: signal for signal in signals} for signals in (old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        for part in old | new:
            yield from _changes(f"{key}.{part}" if key else part, old.get(part), new.get(part))
    elif isinstance(old, dict) or isinstance(new, dict):
        yield f"{key} {'removed' if new is None else 'added'}"
    elif old != new:
        yield f"{key} changed from {json.dumps(old)} to {json.dumps(new)}"
