"""The answer to a step. The numbers travel on the wire and rest in journals: never reuse one."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Mode(IntEnum):
    MANUAL = 0
    SHADOW = 1
    AUTO = 2


class Status(IntEnum):
    OK = 0
    COMMISSIONING = 1  # the plant test is running
    FALLBACK = 2  # the model is not trusted, so the PID drives
    BAD_READING = 3  # the last move is held
    READINGS_LOST = 4  # bad for longer than hold_time: at the safe input until readings return
    BAD_SETPOINT = 5  # the last good setpoint stands
    BAD_DISTURBANCE = 6  # its last good value stands
    DISABLED = 7  # the plant is stopped, or something else has the actuators
    OUT_OF_RANGE = 8  # an output is outside its range
    SETPOINT_CLIPPED = 9  # the setpoint is outside the range, so the nearest end stands
    SETPOINT_UNREACHABLE = 10  # the inputs have long been at their limits, short of it
    BAD_APPLIED = 11  # an impossible `applied` is ignored
    NOT_FOLLOWING = 12  # an actuator does not follow its commands
    CHECKING = 13  # a guard is unsure, and is finding out
    # Alarms. Each stands until it is acknowledged.
    FROZEN_SENSOR = 16
    DEAD_ACTUATOR = 17
    REVERSED_GAIN = 18
    RUNAWAY = 19
    OSCILLATION = 20
    COMMISSIONING_FAILED = 21
    CONTROLLER_FAILED = 22
    NO_RESPONSE = 23
    # Raised between the loop and the plant.
    DAEMON_SILENT = 32  # the client holds the last move
    DAEMON_LOST = 33  # silent for longer than hold_time: the client gives the safe input
    LOOP_DELETED = 34
    STORAGE_FAILED = 35  # control goes on, but a restart would lose what is learned


ALARM_CODES = range(Status.FROZEN_SENSOR, Status.DAEMON_SILENT)
MODE_NAMES = {mode.value: mode.name.lower() for mode in Mode}
STATUS_NAMES = {status.value: status.name.lower() for status in Status}


class StepResult(NamedTuple):
    u: NDArray[np.float64]
    mode: str
    status: str
