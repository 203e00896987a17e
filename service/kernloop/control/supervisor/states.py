"""The supervisor's states, and the one table that says when each holds and what it does.

At every sample the loop goes to the first state whose condition holds. Whenever that changes who
has the actuators, the next driver takes over from where they really are.
"""

from enum import IntEnum

import numpy as np

from kernloop.runtime.compiled import kernel
from kernloop.runtime.state import State


class Phase(IntEnum):
    TRIPPED = 0
    DISABLED = 1
    BLIND = 2
    TESTING = 3
    MANUAL = 4
    SHADOW = 5
    AUTO = 6


# Conditions.
ALWAYS = 0
ALARM_STOPS_ALL = 1  # latched alarms have stopped every input
NOT_ENABLED = 2
LOSS_STOPS_ALL = 4  # lost readings leave the law no input to move
TEST_RUNS = 8
IN_MANUAL = 16
IN_SHADOW = 32

NOBODY, PLANT, OPERATOR, LAW = range(4)  # who has the actuators
NO_GUARD, RUNAWAY_GUARD, ALL_GUARDS = range(3)

WHEN, DRIVER, DECIDES, GUARDS, LEARNS = range(5)
# fmt: off
_ROWS = {
    #                when             driver    decides  guards         learns
    Phase.TRIPPED:  (ALARM_STOPS_ALL, NOBODY,   False,   RUNAWAY_GUARD, False),
    Phase.DISABLED: (NOT_ENABLED,     PLANT,    False,   RUNAWAY_GUARD, False),
    Phase.BLIND:    (LOSS_STOPS_ALL,  NOBODY,   False,   RUNAWAY_GUARD, False),
    Phase.TESTING:  (TEST_RUNS,       LAW,      True,    ALL_GUARDS,    True),
    Phase.MANUAL:   (IN_MANUAL,       OPERATOR, False,   NO_GUARD,      True),
    Phase.SHADOW:   (IN_SHADOW,       PLANT,    True,    NO_GUARD,      True),
    Phase.AUTO:     (ALWAYS,          LAW,      True,    ALL_GUARDS,    True),
}
# fmt: on
TABLE = np.array([_ROWS[phase] for phase in Phase], np.int64)


class Supervisor(State):
    phase: int = Phase.MANUAL
    interrupted: bool = True  # by a command or a long gap: take over even in the same state
    from_shadow: bool = False  # the last takeover was from another controller
    long_gaps: int = 0  # samples in a row that each came after a gap longer than hold_time
    unrecorded: int = 0  # samples that were missed or disabled, and are not in the record yet
    tick_due: bool = False  # a tick has ended, and the law has not answered it yet
    tested: int = 0  # samples that this plant test has taken
    fit_grace: int  # samples past its deadline for which it waits for its fit
    own_setpoint: bool = True  # nobody has given one, so it comes from the readings
    bad_setpoint: bool = False
    bad_disturbance: int = -1  # which one


@kernel
def next_phase(conditions: int) -> int:
    for phase in range(len(TABLE)):
        if conditions & TABLE[phase, WHEN] == TABLE[phase, WHEN]:
            return phase
    return Phase.TRIPPED.value
