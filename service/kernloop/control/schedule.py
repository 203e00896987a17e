"""When to ask for a refit, and when it must land. Counted in ticks, so runs are repeatable."""

import numpy as np

from kernloop.compiled import kernel
from kernloop.control.record import Record, drop_quiet_rows
from kernloop.control.sensors import Sensors, noise_band, resolution
from kernloop.state import State, Vector

NOTABLE_OUTPUT, NOTABLE_INPUT = 0.02, 0.08  # scaled changes that are worth learning from


class Schedule(State):
    smooth: Vector  # (signals,)
    mark: Vector  # where each stood when it last changed notably
    news: bool = False  # something has, since the last request
    calm: int = 0  # ticks since then
    fresh: int = 0  # rows that the model in use was not fitted to
    waited: int = 0  # ticks since the last request
    interval: int = 0  # least ticks between requests
    delay: int = 3  # ticks from a request to its landing
    pending: bool = False
    ticket: int = 0  # numbers the requests, so that a stale result is known
    search: bool = True  # the next refit looks for a new structure
    forced: bool = False  # the next refit need not beat the model in use
    request_fresh: int = 0  # as things stood at the request, so that a job may be taken later
    request_search: bool = True
    request_floor: Vector  # each sensor's resolution
    attempts: int = 0
    accepted: int = 0


def make_schedule(signals: int, outputs: int) -> Schedule:
    return Schedule(smooth=np.zeros(signals), mark=np.zeros(signals), request_floor=np.zeros(outputs))


@kernel
def note_tick(schedule: Schedule, record: Record, sensors: Sensors) -> None:
    schedule.waited += 1
    schedule.fresh += 1
    schedule.calm += 1
    for column in range(schedule.mark.size):
        schedule.smooth[column] += 0.3 * (
            record.signals[record.k, column] - schedule.smooth[column]
        )
        notable = NOTABLE_INPUT
        if column < record.outputs:
            notable = max(NOTABLE_OUTPUT, noise_band(sensors, column))
        if abs(schedule.smooth[column] - schedule.mark[column]) > notable:
            schedule.mark[column], schedule.news, schedule.calm = schedule.smooth[column], True, 0
    if schedule.calm >= 4 * record.memory <= record.k and not schedule.pending:
        drop_quiet_rows(record, record.memory)
        schedule.calm -= record.memory
        schedule.fresh = max(schedule.fresh - record.memory, 0)


@kernel
def request_refit(schedule: Schedule, sensors: Sensors) -> None:
    if not schedule.pending:
        schedule.pending, schedule.news, schedule.waited = True, False, 0
        schedule.ticket += 1
        schedule.request_fresh, schedule.request_search = schedule.fresh, schedule.search
        schedule.search = False
        for i in range(schedule.request_floor.size):
            schedule.request_floor[i] = resolution(sensors, i)
