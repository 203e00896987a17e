"""Which drivers reach an output, after which delays, and through how many lags.

Delays are found by trying them all. Everything else changes one step at a time, and a step is
kept if the likelihood pays the price of its parameters.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernloop.estimation import paths
from kernloop.estimation.path_fit import KNOWN_SPREAD, OutputProblem, PathFit
from kernloop.estimation.paths import (
    DELAY,
    FIRST_PATH,
    FORM,
    GAIN,
    HAS_LEAD,
    LAG_1,
    LAG_2,
    LAG_3,
    LEAD,
    NOISE,
    ORDER,
    SHARED,
    Form,
)
from kernloop.runtime.filters import correlate
from kernloop.runtime.state import Matrix, Vector

PRICE = 8.0  # of a parameter, in -2 log-likelihood. Less lets noise in, and more misses small lags.
LONG_RECORD = 500  # readings. It pays up to double, since no model is exact.
UNUSUAL = 2.0  # the parameters' worth that a resonance, an inverse response or growth costs besides
UPHEAVAL = 50.0  # the price of dropping or reversing a known path
TAMING = 500.0  # and of a stable model for a plant that was unstable
MOST_OWN_LAGS = 4  # an output with more paths than this shares its lags, to bound the states
MOST_HANDICAP = 15.0  # of a rival of the other sign: more would pass over an inverse response
DELAY_SPACING = 1.15


class PathSearch:
    def __init__(self, problem: OutputProblem, may_own: bool, may_grow: bool) -> None:
        """may_own allows a path lags of its own, and may_grow allows an unstable plant."""
        self.problem, self.may_own, self.may_grow = problem, may_own, may_grow
        length = problem.readings / (problem.readings + LONG_RECORD)
        self.price = PRICE if problem.is_offline else PRICE * (1 + length)

    def priced(self, fit: PathFit) -> float:
        return fit.cost + self._price_of(fit)

    def _price_of(self, fit: PathFit) -> float:
        unusual = np.count_nonzero(fit.shapes[:, FORM])
        unusual += np.count_nonzero(fit.theta[FIRST_PATH:, LEAD] < -0.1)
        missing = np.count_nonzero(self.problem.signs) - np.count_nonzero(
            self.problem.signs[fit.drivers]
        )  # paths that are known to be there
        return self.price * (len(fit.free()) + UNUSUAL * unusual + 10 * missing) + self._surprise(
            fit
        )

    def _surprise(self, fit: PathFit) -> float:
        """The price of a large change in a strong path of the model in use."""
        if not (known := self.problem.known) or not known.drivers:
            return 0.0
        forms = known.shapes[SHARED, FORM], fit.shapes[SHARED, FORM]
        is_tamed = self.may_grow and forms[0] == Form.UNSTABLE != forms[1]
        was, now = known.theta[FIRST_PATH:, GAIN], np.zeros(self.problem.signs.size)
        now[fit.drivers] = fit.theta[FIRST_PATH:, GAIN]
        prices = (np.log((now[known.drivers] / was).clip(1e-9)) / KNOWN_SPREAD) ** 2
        is_strong = np.abs(was) > 0.2 * np.abs(was).max()
        return float(prices.clip(max=UPHEAVAL)[is_strong].sum() + TAMING * is_tamed)

    def from_nothing(self) -> list[PathFit]:
        """A few starts: a quick plant, a slow one, and one with two lags."""
        scale = 1 / self.problem.omega
        seeds = [(Form.REAL, [0.1 * scale]), (Form.REAL, [2 * scale])]
        seeds.append((Form.REAL, [5 * scale, 0.5 * scale]))
        seeds += [(Form.UNSTABLE, [2 * scale]), (Form.UNSTABLE, [2 * scale, scale])] * self.may_grow
        fits = []
        for form, lags in seeds:
            bare = PathFit(np.zeros((FIRST_PATH, 4), int), np.zeros((FIRST_PATH, 7)))
            bare.theta[NOISE], bare.shapes[SHARED] = (
                self.problem.first_noise,
                (0, form, len(lags), 0),
            )
            bare.theta[SHARED, LAG_1 : LAG_1 + len(lags)] = np.log(lags)
            fits.append(self.problem.descend(self.with_paths(bare), 8))
        return fits

    def improve(self, fit: PathFit, passes: int) -> PathFit:
        """Try each row's changes of structure in turn, until a pass changes nothing."""
        fit = self.problem.descend(fit, 8)
        for _ in range(passes):
            start = fit
            for row in range(len(fit.shapes) - 1, NOISE, -1):
                for other in list(self._neighbours(fit, row)):
                    fit = self._better(fit, other)
            if (wider := self.with_paths(fit)).drivers != fit.drivers:
                fit = self._better(fit, wider)
            if fit is start:
                break
            fit = self.problem.descend(fit, 8)
        return fit

    def _better(self, fit: PathFit, other: PathFit) -> PathFit:
        other = self.problem.descend(other, 6, self.priced(fit) - self._price_of(other))
        return other if self.priced(other) < self.priced(fit) - 1.0 else fit

    def _neighbours(self, fit: PathFit, row: int) -> Iterator[PathFit]:
        order = fit.shapes[row, ORDER]
        if order:
            yield from self._other_lags(fit, row)
        if row == SHARED:
            return
        rest, driver = without(fit, row), fit.drivers[row - FIRST_PATH]
        if not self.problem.signs[driver]:
            yield rest
        moved = self.with_paths(rest, [driver])
        if moved.drivers != rest.drivers:
            (gain, delay), new = fit.theta[row, :LEAD], moved.theta[-1]
            if order or abs(new[DELAY] - delay) > 1 + 0.2 * delay or new[GAIN] * gain < 0:
                yield moved
        yield _changed(fit, row, {HAS_LEAD: 1 - fit.shapes[row, HAS_LEAD]}, {LEAD: 0.0})
        lags, delay = row if order else SHARED, fit.theta[row, DELAY]
        if delay > 1 and not fit.shapes[row, HAS_LEAD]:  # an inverse response looks like a delay
            turned = {DELAY: 0.2 * delay, LEAD: -0.4 * delay * self.problem.omega}
            inverse = _changed(fit, row, {HAS_LEAD: 1}, turned)
            second = {ORDER: 2}, {LAG_2: np.log(0.4 * delay)}
            yield inverse if fit.shapes[lags, ORDER] > 1 else _changed(inverse, lags, *second)
            if self.problem.is_offline and fit.shapes[lags, ORDER] == 2:
                yield _changed(inverse, lags, {ORDER: 3}, {LAG_3: np.log(0.4 * delay)})
        if self.problem.is_offline and self.problem.is_upset and not fit.shapes[row, HAS_LEAD]:
            yield from self._overshooting(fit, row, lags)
        if fit.shapes[lags, FORM] == Form.UNSTABLE and fit.shapes[lags, ORDER] == 1:
            # What runs away often uses itself up: a slow lag and a lead, which only pay together.
            slower = _changed(fit, lags, {ORDER: 2}, {LAG_2: fit.theta[lags, LAG_1] + 1.5})
            yield _changed(slower, row, {HAS_LEAD: 1}, {LEAD: 1.0})
        if not self.problem.signs[driver] and not fit.shapes[lags, FORM]:
            yield self._turned_round(fit, row)
        sharing = np.count_nonzero(fit.shapes[FIRST_PATH:, ORDER] == 0)
        if self.may_own and not order and sharing > 1 and len(fit.drivers) <= MOST_OWN_LAGS:
            form, count = fit.shapes[SHARED, [FORM, ORDER]]
            values = {lag: fit.theta[SHARED, lag] for lag in (LAG_1, LAG_2, LAG_3)}
            own = _changed(fit, row, {FORM: form * (form != Form.UNSTABLE), ORDER: count}, values)
            yield own
            yield from self._other_lags(own, row)

    def _overshooting(self, fit: PathFit, row: int, lags: int) -> Iterator[PathFit]:
        """A slow lag and a lead that nearly cancel. Neither would pay by itself."""
        form, order = fit.shapes[lags, [FORM, ORDER]]
        if form == Form.REAL and order < 3:
            slow = fit.theta[lags, LAG_1] + np.log(3)
            lead = np.exp(slow) * self.problem.omega
            other = _changed(fit, lags, {ORDER: order + 1}, {LAG_1 + order: slow})
            values = {GAIN: fit.theta[row, GAIN] / np.hypot(1, lead), LEAD: lead}
            yield _changed(other, row, {HAS_LEAD: 1}, values)

    def _turned_round(self, fit: PathFit, row: int) -> PathFit:
        """What has been seen may be only the start of an inverse response."""
        lags, omega = row if fit.shapes[row, ORDER] else SHARED, self.problem.omega
        quick = min(fit.theta[lags, LAG_1], np.log(0.5 / omega))
        other = _changed(fit, lags, {ORDER: 2}, {LAG_1: np.log(2 / omega), LAG_2: quick})
        return _changed(other, row, {HAS_LEAD: 1}, {GAIN: -fit.theta[row, GAIN] / 1.5, LEAD: -1.5})

    def _other_lags(self, fit: PathFit, row: int) -> Iterator[PathFit]:
        """One lag more or fewer, or another form. A new lag takes its time from the delay."""
        form, order = fit.shapes[row, [FORM, ORDER]]
        users = [row] if row != SHARED else FIRST_PATH + np.flatnonzero(fit.shapes[2:, ORDER] == 0)
        lags = np.exp(fit.theta[row, LAG_1 : LAG_1 + 3])
        spare = max(0.5 * fit.theta[users, DELAY].min(initial=4 / self.problem.omega), 0.7)

        def trade(form: int, order: int, values: dict[int, float], time: float = 0.0) -> PathFit:
            other = _changed(fit, row, {FORM: form, ORDER: order}, values)
            other.theta[users, DELAY] -= time
            return other

        if order < 3:
            yield trade(form, order + 1, {LAG_1 + order: np.log(spare)}, spare)
        if order > 1 + (form == Form.RESONANT):
            yield trade(form, order - 1, {}, -min(lags[order - 1], lags[0]))
        if form == Form.RESONANT:
            yield trade(Form.REAL, order, {LAG_1: np.log(2 * lags[0]), LAG_2: np.log(lags[0] / 2)})
        else:
            period = np.sqrt(
                min(lags[0], 3 / self.problem.omega) * (lags[1] if order > 1 else spare)
            )
            pair = {LAG_1: np.log(period), LAG_2: 0.5}
            yield trade(Form.RESONANT, max(order, 2), pair, spare * (order == 1))
        if form == Form.UNSTABLE or (form == Form.REAL and row == SHARED and self.may_grow):
            slow = max(lags[0], 10 / self.problem.omega)
            yield trade(Form.UNSTABLE - form, order, {LAG_1: np.log(slow)})

    def with_paths(self, fit: PathFit, drivers: list[int] | None = None) -> PathFit:
        """Add each driver whose best delay explains enough of the errors: matching pursuit."""
        problem, series = self.problem, self.problem.series
        drivers = [j for j in drivers or problem.drivers if j not in fit.drivers]
        if not drivers:
            return fit
        fit = replace(fit, theta=fit.theta.copy())
        fit.theta[NOISE, paths.BURST] = -40.0  # so that the errors are linear in the gains
        fit.theta[NOISE, paths.MODEL_ERROR] = -40.0
        paths.path_cost(series, fit.theta, fit.shapes)
        scale, free = np.sqrt(series.weights / series.variances[0]), fit.free()
        errors = problem.slopes(fit, free[free[:, 0] != NOISE])[0] * scale
        count = int(np.log(problem.longest_delay + 5) / np.log(DELAY_SPACING))
        delays = np.unique(np.round(np.geomspace(5, problem.longest_delay + 5, count) - 5))
        delays = np.union1d(delays, [_sharpest_delay(problem, errors[0], j) for j in drivers])
        columns = np.zeros((len(drivers), len(delays), series.y.size))
        for j, table in zip(drivers, columns, strict=True):
            wider = _with_path(fit, j, 0.0, 0.0)
            paths.delay_slopes(series, wider.theta, wider.shapes, delays, table)
        columns *= -scale
        if not (np.isfinite(columns).all() and np.isfinite(errors).all()):
            return fit
        picks = _pursue(
            errors, columns, problem.signs[drivers], self.price / (problem.readings + 1)
        )
        fit.theta[NOISE, -2:] = problem.first_noise[-2:]
        for n, (delay, gain) in picks.items():
            fit = _with_path(fit, drivers[n], gain, delays[delay])
        return fit

    def evidence(self, fit: PathFit, driver: int) -> float:
        """By how much the fit is likelier than one in which that driver does not act this way."""
        row, signs = FIRST_PATH + fit.drivers.index(driver), self.problem.signs
        rival = without(fit, row)
        rival.theta[NOISE] = self.problem.first_noise
        rivals = [rival := self.problem.descend(rival, 12)]
        if not signs[driver]:
            turned = None if fit.shapes[:, FORM].any() else self._turned_round(fit, row)
            signs[driver] = -np.sign(fit.theta[row, GAIN])
            rivals.append(self.problem.descend(self.with_paths(rival, [driver]), 12))
            rivals += [self.problem.descend(turned, 12)] if turned else []
            signs[driver] = 0
        extra = np.clip([self._price_of(r) - self._price_of(fit) for r in rivals], 0, MOST_HANDICAP)
        return float(np.min(np.add([rival.cost for rival in rivals], extra))) - fit.cost


def _sharpest_delay(problem: OutputProblem, errors: Vector, driver: int) -> int:
    """Where the errors follow the driver's moves most. A restless driver shows nowhere else."""
    series = problem.series
    moves, spread = np.diff(series.signals[:, driver]), np.zeros(len(series.signals))
    spread[series.rows] = errors
    products = correlate(spread, moves)[2:]
    return int(np.abs(products[: int(problem.longest_delay) + 1]).argmax())


def _pursue(
    errors: Matrix, columns: np.ndarray, signs: Vector, share: float
) -> dict[int, tuple[int, float]]:
    """For each driver that removes that share of the error, its best column and that one's gain.

    errors holds the errors and then their slopes in the other parameters, which may move too.
    """

    def best(drivers: list[int], others: list[Vector]) -> tuple[float, int, int, float]:
        basis = np.linalg.qr(np.transpose([*errors[1:], *others]))[0]
        left = errors[0] - basis @ (errors[0] @ basis)
        whole = (columns[drivers] ** 2).sum(axis=2)
        energy = whole - ((columns[drivers] @ basis) ** 2).sum(axis=2) + 1e-3 * whole + 1e-300
        gains = columns[drivers] @ left / energy
        worth = gains**2 * energy / (left @ left + 1e-300) * (gains * signs[drivers, None] >= 0)
        n, delay = np.unravel_index(worth.argmax(), worth.shape)
        return worth[n, delay], drivers[n], int(delay), gains[n, delay]

    picks: dict[int, tuple[int, float]] = {}
    while rest := [n for n in range(len(columns)) if n not in picks]:
        worth, n, delay, gain = best(rest, [columns[n, pick[0]] for n, pick in picks.items()])
        if worth < (share if picks or len(errors) > 4 else 1e-9):
            break
        picks[n] = delay, gain
    for n in picks if len(picks) > 1 else ():  # an early pick stood in for the later ones
        picks[n] = best([n], [columns[m, pick[0]] for m, pick in picks.items() if m != n])[2:]
    return picks


def without(fit: PathFit, row: int) -> PathFit:
    return PathFit(np.delete(fit.shapes, row, axis=0), np.delete(fit.theta, row, axis=0))


def _with_path(fit: PathFit, driver: int, gain: float, delay: float) -> PathFit:
    shapes = np.vstack([fit.shapes, [driver, Form.REAL, 0, 0]])
    return PathFit(shapes, np.vstack([fit.theta, [gain, delay, 0, 0, 0, 0, 0]]))


def _changed(fit: PathFit, row: int, shape: dict[int, int], theta: dict[int, float]) -> PathFit:
    other = PathFit(fit.shapes.copy(), fit.theta.copy())
    other.shapes[row, list(shape)] = list(shape.values())
    other.theta[row, list(theta)] = list(theta.values())
    return other
