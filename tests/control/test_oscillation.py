"""Whose swings they are, and what is done about the loop's own."""

import numpy as np
import pytest

from kernloop.control.learning.oscillation import (
    ANSWERING,
    CALM,
    OUTSIDE,
    OWN,
    SUSPECTED,
    make_oscillation,
    watch_oscillation,
)
from kernloop.control.learning.restraint import ROOM, begin_restraint, make_restraint, restrain
from tests.control.rig import Bench, Lags

SCALE = 10.0
TICKS = np.arange(1200)


def wave(period):
    return np.sin(2 * np.pi * TICKS / period)


def verdicts(error, u, r=0 * TICKS):
    """(tick, verdict) for each that is not calm. error and u may depend on the level."""
    watch, signals, found = make_oscillation(1, 1), np.zeros((len(TICKS), 2)), []
    for k in TICKS:
        signals[k] = r[k] + error(watch.level)[k], u(watch.level)[k]
        aim, move = np.array([r[k]], float), signals[k, 1:].copy()
        if (verdict := watch_oscillation(watch, signals, k, aim, move, SCALE)) != CALM:
            found.append((k, verdict))
    return found


@pytest.mark.parametrize("slope", [0, 5e-4])
def test_growing_swings_are_the_loops_own_even_on_a_ramp(slope):
    growing = 0.005 * np.exp(np.minimum(TICKS, 400) / 80) * wave(50)
    k, verdict = verdicts(lambda _: growing, lambda _: growing, slope * TICKS)[0]
    assert verdict == OWN and np.abs(growing[:k]).max() < 0.05


def test_quick_swings_of_an_input_are_found_although_the_output_hardly_shows_them():
    k, verdict = verdicts(lambda _: 0.001 * wave(14), lambda _: 0.3 * wave(14))[0]
    assert verdict == OWN and k < ANSWERING * SCALE + 4 * 14  # the start counts as a new setpoint


def test_swings_that_die_under_the_detuning_were_the_loops_own_whatever_drift_is_left():
    def error(level):
        return 2e-4 * TICKS + (level == 0) * 0.02 * wave(50)

    found = verdicts(error, lambda level: (level == 0) * 0.1 * wave(50))
    assert [verdict for _, verdict in found[:2]] == [SUSPECTED, OWN]


def test_swings_that_stay_while_the_inputs_calm_down_come_from_outside():
    found = verdicts(lambda _: 0.02 * wave(50), lambda level: 0.1 / (1 + level) * wave(50))
    assert [verdict for _, verdict in found[:2]] == [SUSPECTED, OUTSIDE]


def test_a_setpoint_that_swings_explains_the_error():
    assert not verdicts(lambda _: 0.05 * wave(60), lambda _: 0.3 * wave(60), 0.3 * wave(60))


def restrained(wanted, half_period):
    restraint, u, moves = make_restraint(1), np.zeros(1), []
    begin_restraint(restraint, half_period)
    for target in wanted:
        low, high = np.array([-1.0]), np.array([1.0])
        restrain(restraint, u, np.full(1, float(half_period)), SCALE, low, high)
        moves.append(u := np.clip(target, low, high))
    return np.ravel(moves)


def test_a_restraint_holds_a_swing_and_lets_a_load_through():
    assert np.abs(restrained(np.sign(wave(20))[:60], 10)).max() < 2.5 * ROOM
    assert restrained(np.ones(40), 10)[-1] == 1


@pytest.mark.parametrize(("first", "last"), [(4, 14), (14, 4)])
def test_a_dead_time_that_follows_the_flow_is_kept_up_with(first, last):
    bench = Bench(Lags(lags=(12, 3), delay=first), settling_time=70).settled()
    errors, rng = [], np.random.default_rng(1)
    for delay in [*np.linspace(first, last, 11).astype(int), last, last, last]:
        while len(bench.plant.line) < delay:
            bench.plant.line.append(bench.plant.line[-1])
        while len(bench.plant.line) > delay:
            bench.plant.line.pop()
        run = bench.run(200, load=rng.uniform(-3, 3))
        errors.append(np.abs(run.y - 50).max())
    # With no control at all, the largest of these load steps would move the output by 4.8.
    assert max(errors) < 8 and bench.loop.report()["alarm"] is None
    assert run.y[-20:] == pytest.approx(50, abs=0.5)
