"""When to ask for a refit, and when it must land. Counted in ticks, so runs are repeatable.

Feedback alone cannot tell the plant from its loads. So only the ticks after something from outside
has stirred the plant are learned from: a quick change of setpoint, a measured disturbance, a test
or another driver's move. The other ticks teach only what the disturbances are like.
"""

import math

import numpy as np

from kernloop.control.learning.exploration import Exploration, make_exploration
from kernloop.control.learning.trial import Trial, has_proved_any
from kernloop.control.record import Record, make_room, mark_excited
from kernloop.runtime.compiled import kernel
from kernloop.runtime.state import State, Vector

NOTABLE_SETPOINT, NOTABLE_DRIVE = 0.01, 0.03  # scaled changes that are worth learning from
ABRUPT = 6.0  # times the usual move of another controller
BY_THE_LAW, BY_ANOTHER, BY_HAND = range(3)  # who moves the inputs
NEAR = 5.0  # times an error that counts as none: a larger one is an upset
NEW_UPSETS = 0.8  # less tunes more often
UPSETS_REMEMBERED = 10_000  # ticks
YOUNG = 1500  # ticks
TUNING_SCALES = 12  # time scales between two tunings, at least


class Schedule(State):
    mark: Vector  # (signals,) where each has lately stood
    usual_move: Vector  # (inputs,) in a tick, under another controller
    scale: float = 10.0  # ticks in which the loop can answer an error
    aftermath: int = 100  # ticks for which the plant shows itself after it is stirred
    calm: int = 2**40  # ticks since then
    prompted: int = 0  # ticks for which a move is the answer to a new setpoint
    approaching: bool = False  # the outputs are on their way to a new setpoint
    error: float = 0.0  # the largest, in units of what counts as none
    troubled: int = 0  # ticks for which that has been an upset
    fresh: int = 0  # stirred ticks since the last request,
    interval: int = 30  # and how many are worth a refit
    upset: float = 0.0  # the error beyond the noise, summed since the loop was last tuned,
    tuned_for: float = 0.0  # and before that
    untuned: int = 0  # ticks in control since then,
    tuned_at: int = 0  # and before
    since_change: int = 2**40  # ticks since the plant was seen to be no longer what it was
    waited: int = 0  # ticks since the last request
    delay: int = 2  # ticks from a request to its landing
    pending: bool = False
    ticket: int = 0  # numbers the requests, so that a stale result is known
    search: bool = True  # the next refit looks for a structure from nothing too
    forced: bool = False  # it is needed at once, even by a law that learns by itself
    request_fresh: int = 0  # as things stood at the request, so that a job may be taken later
    request_search: bool = True
    request_forced: bool = False
    request_tune: bool = False
    request_withdraw: bool = False
    request_proved: bool = False
    request_appeal: int = 0  # bit i is set if a guard suspects output i
    request_floor: Vector  # each sensor's resolution
    exploration: Exploration
    trial: Trial
    attempts: int = 0
    accepted: int = 0
    taught: int = 0  # ticks since the last stirred one that the model in use was fitted to


def make_schedule(signals: int, outputs: int, inputs: int) -> Schedule:
    return Schedule(
        mark=np.full(signals, np.nan),
        usual_move=np.zeros(inputs),
        request_floor=np.zeros(outputs),
        trial=Trial(),
        exploration=make_exploration(outputs, inputs),
    )


@kernel
def stir(schedule: Schedule, record: Record, rows: int) -> None:
    """The last so many rows, and those that follow, show the plant."""
    mark_excited(record, min(rows, schedule.waited) if schedule.pending else rows)
    schedule.calm = 0


@kernel
def _is_stirred(schedule: Schedule, record: Record, r: Vector, driver: int, knows_r: bool) -> bool:
    p, mark, now, stirred = record.outputs, schedule.mark, record.signals[record.k], False
    for i in range(p):
        if abs(r[i] - mark[i]) > NOTABLE_SETPOINT and knows_r and driver != BY_HAND:
            mark[i], schedule.prompted, schedule.approaching = r[i], 3, True
        # The mark follows, since a slow ramp is lost among the loads.
        mark[i] = (
            mark[i] + (r[i] - mark[i]) / schedule.scale if knows_r and mark[i] == mark[i] else r[i]
        )
    for column in range(p, mark.size):
        change, is_input = abs(now[column] - mark[column]), column < p + record.inputs
        if is_input and schedule.prompted:  # an input that stays at its limit shows nothing
            stirred |= abs(now[column] - record.signals[record.k - 2, column]) > 1e-3
        if is_input and driver == BY_ANOTHER:  # only a jump that its feedback would hardly make
            usual = schedule.usual_move[column - p]
            stirred |= change > max(NOTABLE_DRIVE, ABRUPT * usual)
            schedule.usual_move[column - p] += 0.05 * (change - usual) if change == change else 0.0
        elif change > NOTABLE_DRIVE:
            stirred |= not is_input or driver == BY_HAND
        elif change == change:
            continue
        mark[column] = now[column]
    schedule.prompted = max(schedule.prompted - 1, 0)
    return stirred


@kernel
def note_tick(
    schedule: Schedule, record: Record, r: Vector, error: float, driver: int, knows_r: bool
) -> None:
    """`error` is the largest one, in units of what counts as none."""
    schedule.waited += 1
    schedule.calm += 1
    schedule.taught += 1
    if _is_stirred(schedule, record, r, driver, knows_r):
        stir(schedule, record, 2)
    if schedule.approaching and error < 1.0:  # the braking shows the small lags
        schedule.approaching = False
        stir(schedule, record, int(2 * schedule.scale))
    schedule.fresh += schedule.calm < schedule.aftermath
    schedule.untuned += driver == BY_THE_LAW
    schedule.since_change += 1
    schedule.upset += 0.0 if schedule.approaching else max(error - 0.5, 0.0)
    schedule.troubled = schedule.troubled + 1 if error > NEAR and not schedule.approaching else 0
    schedule.error = error


@kernel
def _needs_tuning(schedule: Schedule) -> bool:
    """Once the upsets since the last tuning are a good part of all that it knew.

    A young loop is also tuned each time that its age has doubled.
    """
    is_news = schedule.upset > max(NEW_UPSETS * schedule.tuned_for, schedule.scale)
    is_news |= schedule.untuned > schedule.tuned_at and schedule.tuned_at < YOUNG
    ticks = TUNING_SCALES * schedule.scale
    return is_news and schedule.untuned > (ticks if schedule.error < 1.0 else 2 * ticks)


@kernel
def is_due(schedule: Schedule, is_swinging: bool) -> bool:
    """Once there is enough that is new, and it has had time to play out."""
    share = 1.5 if schedule.calm < schedule.scale else 1.0
    if schedule.calm >= schedule.aftermath:
        share = 0.3
    # Half of an upset could be mistaken for a change of the plant.
    is_midway = 0 < schedule.troubled < schedule.aftermath
    is_news = schedule.fresh >= (2.0 if is_midway else share) * schedule.interval
    is_news |= _needs_tuning(schedule) and not (is_midway or is_swinging)
    return is_news or schedule.forced or schedule.trial.failed


@kernel
def may_appeal(schedule: Schedule) -> bool:
    """A guard suspects the plant. Until a design has worked, it may be the sign that is wrong."""
    is_time = not schedule.pending and schedule.waited > 2 * schedule.scale
    return is_time and not has_proved_any(schedule.trial)


@kernel
def doubt_model(schedule: Schedule, record: Record, rows: int) -> None:
    """The last rows show that the model is wrong: look for a new one at once."""
    schedule.pending = False  # its rows are out of date
    stir(schedule, record, rows)
    schedule.search, schedule.fresh = True, 2 * schedule.interval
    schedule.exploration.wanted, schedule.troubled = 1, schedule.aftermath


@kernel
def request_refit(schedule: Schedule, record: Record) -> None:
    if not schedule.pending:
        make_room(record, schedule.delay + 1)  # so that its rows stand until it is due
        schedule.request_fresh, schedule.request_search = schedule.fresh, schedule.search
        schedule.request_forced = schedule.forced
        schedule.pending, schedule.search, schedule.forced = True, False, False
        schedule.waited = schedule.fresh = 0
        schedule.request_proved = has_proved_any(schedule.trial)
        schedule.request_appeal = 0
        schedule.request_withdraw = schedule.trial.failed
        schedule.request_tune = _needs_tuning(schedule)
        if schedule.request_tune:
            schedule.tuned_for *= math.exp(-schedule.untuned / UPSETS_REMEMBERED)
            schedule.tuned_for += schedule.upset
            schedule.tuned_at += schedule.untuned
            schedule.upset, schedule.untuned = 0.0, 0
        schedule.ticket += 1
