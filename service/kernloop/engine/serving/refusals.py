"""The words for a frame that the kernel refused."""

import time

from kernloop.config import MAX_PREVIEW
from kernloop.engine.serving.served import Served
from kernloop.engine.serving.workspace import Workspace
from kernloop_client import wire
from kernloop_client.wire import Cause, StepError

WHOLE_MESSAGE = {
    Cause.MALFORMED: (
        "malformed frame: its kind, name length or k is out of range, or its size does not match "
        "its header"
    ),
    Cause.WRONG_VERSION: f"unknown protocol version: this daemon speaks 1 to {wire.VERSION}",
    Cause.TOO_LARGE: (
        f"message too large: the limits are {wire.MAX_MESSAGE} bytes and {wire.MAX_BATCH} frames"
    ),
}


def refuse_message(cause: Cause, start: memoryview) -> bytes:
    """`start` is the beginning of the message, which may hold a tag."""
    tag = wire.REQUEST.unpack_from(start)[10] if len(start) >= wire.REQUEST.size else 0
    version = 1 if start[1:2] == b"\1" else wire.VERSION
    return wire.refusal(StepError(WHOLE_MESSAGE[cause], cause), tag, version=version)


def refuse_frame(cause: Cause, work: Workspace, served: Served | None) -> bytes:
    frame = work.request[work.cursor :].data.cast("B")
    header = wire.REQUEST.unpack_from(frame)
    _, version, _, length, y, d, applied, columns, rows, _, tag, _, k = header
    if served is None:
        name = bytes(frame[wire.REQUEST.size :][:length]).decode(errors="replace")
        return wire.refusal(StepError(f"unknown loop {name!r}", cause), tag, k, version)
    slot, config = served.slot, served.loop.config
    p, m, disturbances = len(config.outputs), len(config.inputs), len(config.disturbances)
    slot.refused += 1
    if cause == Cause.LEASED:
        reason = (
            "is driven by another plant, whose lease ends when it closes or after "
            f"{slot.lease_time:g} s of silence"
        )
    elif cause == Cause.LATE:
        reason = f"has answered sample {slot.k}, so sample {k} is late"
    elif cause == Cause.NEEDS_APPLIED:
        reason = "is in shadow mode, which needs `applied`: what the actuators really did"
    elif y != p:
        reason = f"needs {p} value(s) in y, not {y}: wrong shape"
    elif d != disturbances:
        reason = f"needs {disturbances} value(s) in d, not {d}: wrong shape"
    elif applied not in (0, m):
        reason = f"needs {m} value(s) in applied, not {applied}: wrong shape"
    else:
        reason = (
            f"needs 1 to {MAX_PREVIEW} rows of {p} value(s) in r, not {rows} of {columns}: "
            "wrong shape"
        )
    text = f"loop {served.name!r} {reason}"
    served.last_refusal = {"reason": text, "time": time.time()}
    return wire.refusal(StepError(text, cause), tag, k, version)
