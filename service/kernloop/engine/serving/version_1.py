"""What a client of protocol version 1 is told in place of a status that it does not know."""

import numpy as np

from kernloop.runtime.state import Indices
from kernloop_client.codes import ALARM_CODES, Status

_KNOWN = {*range(7), *range(16, 23), *range(32, 36)}
_NEAREST: dict[int, Status] = {
    Status.OUT_OF_RANGE: Status.BAD_READING,
    Status.BAD_APPLIED: Status.BAD_READING,
    Status.SETPOINT_CLIPPED: Status.BAD_SETPOINT,
    Status.SETPOINT_UNREACHABLE: Status.BAD_SETPOINT,
    Status.NO_RESPONSE: Status.DEAD_ACTUATOR,
}


def old_statuses() -> Indices:
    """By status. An alarm stays an alarm, a warning stays a warning, and neither becomes `ok`."""
    return np.array([code if code in _KNOWN else _stand_in(code) for code in range(256)], np.int64)


def _stand_in(code: int) -> Status:
    return _NEAREST.get(code, Status.CONTROLLER_FAILED if code in ALARM_CODES else Status.FALLBACK)
