"""The most probable gains, delays, lags and noises of one output, for one structure of paths.

Fisher scoring with Levenberg-Marquardt damping. Weak priors keep a short record from giving a
strange answer, and the inverse of the information says how sure the answer is.
"""

from dataclasses import dataclass, replace

import numpy as np

from kernloop.estimation import paths
from kernloop.estimation.dataset import Dataset, Upsets
from kernloop.estimation.paths import (
    DELAY,
    DRIVER,
    FIRST_PATH,
    FORM,
    GAIN,
    HAS_LEAD,
    LAG_1,
    LAG_2,
    LEAD,
    NOISE,
    ORDER,
    SHARED,
    TAILS,
    Form,
    Series,
)
from kernloop.runtime.state import IndexMatrix, Matrix, State, Vector

LEAST_WEIGHT = 0.02  # lighter rows are skipped, to save time
SLOWEST_LAG = 1e5  # ticks: as good as an integrator
FASTEST_LAG = 0.15
KNOWN_SPREAD = 0.5  # how far a known gain is expected to have changed, as a share
CONVERGED = 0.5  # in -2 log-likelihood
OFFLINE_PATIENCE = 4  # times the rounds of a descent: a record with little noise needs them


class Paths(State):
    """One output's structure and parameters, laid out as `paths` describes."""

    shapes: IndexMatrix
    theta: Matrix
    omega: float

    def at(self, omega: float) -> "PathFit":
        """The same paths, with their gains and leads stated at another frequency."""
        theta = self.theta.copy()
        for row in range(FIRST_PATH, len(theta)):
            a = tuple(polynomials(theta, self.shapes, row, omega)[0])
            theta[row, GAIN] *= paths.size_at(a, self.omega) / paths.size_at(a, omega)
            theta[row, LEAD] *= omega / self.omega
        return PathFit(self.shapes, theta)


@dataclass(frozen=True)
class PathFit:
    shapes: IndexMatrix
    theta: Matrix
    cost: float = np.inf  # -2 log posterior
    information: Matrix | None = None  # of the free parameters, halved

    @property
    def drivers(self) -> list[int]:
        return self.shapes[FIRST_PATH:, DRIVER].tolist()

    def free(self) -> IndexMatrix:
        """The (row, column) of each parameter in use."""
        used = np.zeros(self.theta.shape, bool)
        used[NOISE], used[FIRST_PATH:, :LEAD], used[:, LEAD] = True, True, self.shapes[:, HAS_LEAD]
        used[NOISE, LEAD] = True
        used[SHARED:, LAG_1 : LAG_1 + 3] = np.arange(3) < self.shapes[SHARED:, ORDER, None]
        return np.ascontiguousarray(np.argwhere(used))


class OutputProblem:
    """One output's readings, and what is known before they are looked at."""

    def __init__(self, data: Dataset, output: int, signs: Vector, known: PathFit | None) -> None:
        """signs (signals,) is +1 or -1 where the direction of a driver is beyond doubt, and else 0.

        Such a driver's gain and delay are expected to be near those of the known fit.
        """
        omega, self.known = 1 / data.scale, known
        self.is_upset, self.is_offline = data.upsets == Upsets.ANY, data.is_offline
        kept = np.flatnonzero(data.weights > LEAST_WEIGHT * self.is_upset)
        seen = data.seen[kept, output] > 0
        y = np.where(seen, data.signals[data.first + kept, output], np.nan)
        self.series = Series(
            signals=data.signals,
            rows=data.first + kept,
            y=y,
            restarts=np.where(np.diff(kept, prepend=-2) > 1, 1, data.restarts[kept]),
            weights=data.weights[kept],
            sensor_floor=data.sensor_floor[output],
            omega=omega,
            first_loads=paths.FIRST_SPREAD * np.array([self.is_upset, data.upsets != Upsets.NONE]),
            forcing=np.zeros((2, len(y))),
            errors=np.zeros((16, len(y))),
            variances=np.zeros((16, len(y))),
        )
        self.signs, self.omega, self.readings = signs, omega, float(data.weights[kept] @ seen)
        self.longest_delay = min(data.first - 4.0, (0.4 if self.is_upset else 0.9) * len(y))
        moved = np.ptp(data.signals[data.first + kept - 1], axis=0) > 1e-6
        self.drivers = [j for j in range(data.outputs, len(moved)) if moved[j]]
        # Third differences leave little but the sensor's noise: their variance is 20 times its own.
        read = np.r_[y[seen], [0.0] * max(4 - seen.sum(), 0)]
        roughness = (np.median(np.abs(np.diff(read, 3))) / 0.6745) ** 2 / 20
        sensor = roughness + data.sensor_floor[output]
        load = sensor * omega**2 + 0.1 * np.mean(np.diff(read) ** 2)
        self.first_noise = np.log([sensor, load, load, 0.01 * load, 0.01 * load, 1e-2, 1e-2])
        if not self.is_upset:  # the sensor stands for every error, and the first are large
            self.first_noise = np.r_[np.log(sensor + 1e-2 * read.var()), [-40.0] * 6]

    def _prior(self, fit: PathFit) -> np.ndarray:
        """(5, *theta.shape): mean, spread, a step that is not too large, lowest and highest."""
        table, scale = np.zeros((5, *fit.theta.shape)), -np.log(self.omega)
        table[:, NOISE] = np.transpose([[0.0, 5.0, 4.0, -40.0, 2.0]])
        table[0, NOISE], table[1, NOISE, -2:] = self.first_noise - [0, 3, 3, 3, 3, 2, 0], 2.0
        lag = [1.0, np.log(FASTEST_LAG), np.log(SLOWEST_LAG)]
        table[:, SHARED:, :6] = np.transpose(
            [
                [0.0, 3.0, 1.0, -1e3, 1e3],
                [0.0, 3.0 / self.omega, 1.0 + 0.3 / self.omega, 0.0, self.longest_delay],
                [0.0, 1.0, 0.5, -30.0, 30.0],
                [scale + 1.0, 2.0, *lag],
                [scale - 1.0, 1.5, *lag],
                [scale - 1.5, 1.5, *lag],
            ]
        )[:, None]
        if not self.is_upset:
            table[4, NOISE, 1:] = table[3, NOISE, 1:]
        for row in np.flatnonzero(fit.shapes[:, FORM] == Form.RESONANT).tolist():
            table[:, row, LAG_2] = 0.5, 0.3, 0.2, -0.5 if row == SHARED else 0.01, 0.999
            table[(0, 3), row, LAG_1] = scale, -1.0  # up to near the Nyquist frequency
        signs = self.signs[fit.drivers]
        for row, j in enumerate(fit.drivers, FIRST_PATH):
            if self.known and self.signs[j] and j in self.known.drivers:
                was = self.known.theta[FIRST_PATH + self.known.drivers.index(j), :LEAD]
                table[0, row, :LEAD], table[1, row, GAIN] = (
                    was,
                    KNOWN_SPREAD * abs(was[GAIN]) + 1e-6,
                )
        table[3, FIRST_PATH:, GAIN][signs > 0], table[4, FIRST_PATH:, GAIN][signs < 0] = 1e-9, -1e-9
        return table

    def slopes(self, fit: PathFit, free: IndexMatrix) -> tuple[Matrix, Matrix]:
        """After `path_cost`: the errors and their variances, each followed by its slopes."""
        series = self.series
        if len(free) >= len(series.errors):
            series.errors = np.resize(series.errors, (2 * len(free), series.y.size))
            series.variances = np.resize(series.variances, series.errors.shape)
        paths.path_slopes(series, fit.theta, fit.shapes, free)
        return series.errors[: len(free) + 1], series.variances[: len(free) + 1]

    def descend(self, fit: PathFit, rounds: int, to_beat: float = np.inf) -> PathFit:
        """Up to so many rounds. It gives up early once it plainly will not get under `to_beat`."""
        free, theta, series = fit.free(), fit.theta.copy(), self.series
        for row in np.flatnonzero(fit.shapes[:, FORM] == Form.REAL):  # the slowest comes first
            theta[row, LAG_1 : LAG_1 + fit.shapes[row, ORDER]][::-1].sort()
        at = free[:, 0], free[:, 1]
        mean, spread, stride, low, high = self._prior(fit)[:, at[0], at[1]]
        fit = replace(fit, theta=theta)

        def cost_at(values: Vector) -> float:
            theta[at] = values
            prior = (((values - mean) / spread) ** 2).sum()
            cost = paths.path_cost(series, theta, fit.shapes) + prior
            return cost if np.isfinite(cost) else np.inf

        patience = OFFLINE_PATIENCE if self.is_offline else 1
        values, damping = theta[at].clip(low, high), 1.0
        cost, information = cost_at(values), np.diag(spread**-2.0)
        for left in range(rounds * patience if cost < np.inf else 0, 0, -1):
            information, gradient = _score(*self.slopes(fit, free), series.weights)
            information += np.diag(spread**-2.0)
            gradient += (values - mean) / spread**2
            pinned = np.where(gradient > 0, values <= low, values >= high)
            before = cost
            for _ in range(5 * patience):
                curvature = information + np.diag((damping + 1e12 * pinned) / stride**2)
                step = np.linalg.solve(curvature, -gradient).clip(-2 * stride, 2 * stride)
                if (tried := cost_at(moved := (values + step).clip(low, high))) < cost:
                    values, cost, damping = moved, tried, damping / 4
                    break
                damping = 8 * damping + 2
            if before - cost < CONVERGED or cost - 2 * left * (before - cost) > to_beat:
                break
        theta[at] = values
        return replace(fit, cost=cost, information=information)


def _score(errors: Matrix, variances: Matrix, weights: Vector) -> tuple[Matrix, Vector]:
    """Half the cost's expected curvature and half its gradient, for Student's t errors."""
    misfit = errors[0] ** 2 / variances[0]
    trust = (TAILS + 1) / (TAILS + misfit)
    pulled = errors[1:] * (weights * trust / variances[0])
    widened = variances[1:] / variances[0]
    weighed = 0.5 * weights * widened
    information = pulled @ errors[1:].T + TAILS / (TAILS + 3) * weighed @ widened.T
    return information, pulled @ errors[0] + weighed @ (1 - trust * misfit)


def polynomials(
    theta: Matrix, shapes: IndexMatrix, row: int, omega: float
) -> tuple[Vector, Vector]:
    """a1 to a3, and b0 to b2, of the path in that row."""
    lags = row if shapes[row, ORDER] else SHARED
    a = paths.lags_of(theta[lags], shapes[lags])
    return np.array(a), np.array(paths.taps_of(theta[row], a, omega))


def response_errors(fit: PathFit, omega: float, frequencies: Vector) -> tuple[Matrix, Matrix]:
    """Each path's complex gain at these frequencies, and the standard deviation of that."""
    back = np.exp(-1j * np.outer(frequencies, np.arange(4)))

    def gains(theta: Matrix) -> Matrix:
        table = np.zeros((len(fit.drivers), len(frequencies)), complex)
        for n, row in enumerate(range(FIRST_PATH, len(theta))):
            a, b = polynomials(theta, fit.shapes, row, omega)
            late = back[:, 1] ** int(theta[row, DELAY])
            table[n] = late * (back[:, :3] @ b) / (1 - back[:, 1:] @ a)
        return table

    assert fit.information is not None
    free, base = fit.free(), gains(fit.theta)
    of_plant, slopes = free[:, 0] != NOISE, []
    for row, column in free[of_plant]:
        nudged = fit.theta.copy()
        nudged[row, column] += paths.NUDGE
        slopes.append((gains(nudged) - base) / paths.NUDGE)
    covariance = np.linalg.inv(fit.information)[np.ix_(of_plant, of_plant)]
    return base, np.sqrt(np.einsum("apf,ab,bpf->pf", slopes, covariance, np.conj(slopes)).real)
