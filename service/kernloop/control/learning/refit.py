"""One refit, from a copy of the record to a design. A pure function, so it can run anywhere."""

from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import ThreadpoolController

from kernloop.config import LoopConfig
from kernloop.control.design import Design, make_design
from kernloop.control.forecast import forecast_errors, make_forecast
from kernloop.control.learning.estimation import (
    Data,
    Fit,
    gram_of,
    jump_costs,
    polish,
    regression,
    row_costs,
    run_filter,
    solve_step,
    start_fit,
    with_jumps_found,
    with_prior,
)
from kernloop.control.learning.innovations import Pass
from kernloop.control.learning.proposals import propose
from kernloop.control.learning.selection import MAX_ORDER, improve, priced, restructure
from kernloop.control.observer import seed_observer
from kernloop.control.record import Quality
from kernloop.models.model import jacobians
from kernloop.state import Bytes, Cube, Indices, Matrix, State, Vector, pack, unpack

FEWEST_ROWS = 24
LEAST_NOISE = 2e-5  # scaled: no sensor is taken to be better than this
MEMORY = 15  # settling times over which a row's weight falls to 1/e
RESPONSE_SCORE = 60.0  # chi-squared at which an output has surely answered the inputs
FORECASTS = 60
ACCEPT = 0.0
AFTERMATH = 2.0  # settling times for which the plant shows itself after it is stirred
CALM_WEIGHT = 0.03  # of the other rows
FRESH_BLOCKS = 6
ROUNDS = 4
_THREADS = ThreadpoolController()


class Refit(State):
    """What a job found. Unless `design` is empty, it is a packed design that should be used."""

    ticket: int
    design: Bytes
    silent: Indices  # outputs that did not answer the inputs


def refit_of(ticket: int, design: Design | None = None, silent: Indices | None = None) -> Refit:
    packed = np.frombuffer(b"" if design is None else pack(design), np.uint8).copy()
    return Refit(
        ticket=ticket, design=packed, silent=np.zeros(0, int) if silent is None else silent
    )


def design_of(refit: Refit) -> Design | None:
    return unpack(refit.design.tobytes()) if refit.design.size else None


@dataclass(frozen=True)
class RefitJob:
    ticket: int
    config: LoopConfig
    signals: Matrix
    quality: Indices
    memory: int  # rows before the first that can be fitted
    stride: int
    settling: int  # ticks
    sensor_floor: Vector
    incumbent: Design | None = None
    fresh: int = 0  # the newest rows, which the incumbent was not fitted to
    search: bool = True  # look for a structure from nothing, as well as near the incumbent's
    passive: bool = False  # nobody tested the plant, so a first model must show that it predicts
    contest: bool = True  # keep the result only if it beats the incumbent

    def run(self) -> Refit:
        # One thread: the matrices are small, and sums must not depend on the number of cores.
        with _THREADS.limit(limits=1), np.errstate(all="ignore"):
            try:
                return self._refit()
            except np.linalg.LinAlgError:
                return refit_of(self.ticket)

    def _refit(self) -> Refit:
        data, config, incumbent = self._data(), self.config, self.incumbent
        if np.count_nonzero(data.restarts == 0) < FEWEST_ROWS:
            return refit_of(self.ticket)
        starts, rival = [], None
        if self.search:
            proposals = propose(data, len(config.outputs), len(config.inputs))
            starts = [polish(proposal, data, ROUNDS) for proposal in proposals]
            starts += [moved for fit in starts[:1] if (moved := restructure(fit, data)) is not fit]
            starts = starts[1:] if len(starts) > 2 else starts
        if incumbent is not None:
            rival = start_fit(incumbent.model, incumbent.observer.noise, data, incumbent.spread)
            rival = replace(rival, anchor=incumbent.anchor)
            rival = polish(with_jumps_found(rival, data), data, 2, hold_model=True)
            starts.append(polish(rival, data, ROUNDS))
        starts = [fit for fit in starts if fit.cost < np.inf]
        seed = config.seed + abs(self.ticket)
        fits = [
            fit
            for start in starts
            for fit in improve(start, data, config.model_kind, config.model, seed)
        ]
        fit = min(fits, key=priced, default=None)
        if fit is None or fit.cost == np.inf:
            return refit_of(self.ticket)

        run = run_filter(fit, data)
        columns = regression(run, fit.model)
        x = run.x[data.restarts == 0]
        if (silent := self._silent_outputs(fit, x, gram_of(columns, data.weights))).size:
            return refit_of(self.ticket, silent=silent)
        design = make_design(
            fit.model,
            fit.noise,
            jacobians(fit.model, x).mean(axis=0),
            config,
            self.stride,
            self.settling,
        )
        design.anchor, design.spread = fit.anchor, fit.spread
        horizon = design.predictive.blend.size
        if rival is not None and self.contest and not self._beats(fit, rival, run, columns, data):
            return refit_of(self.ticket)
        design.errors = _forecast_errors(run, data, min(horizon, len(x) // 3))
        seed_observer(design.observer, run.state, run.covariance)
        if self.passive and not _beats_standing_still(design, self.signals[self.memory :]):
            return refit_of(self.ticket)
        healthy = (
            np.isfinite(design.observer.covariances).all() and np.isfinite(design.errors).all()
        )
        return refit_of(self.ticket, design if healthy else None)

    def _beats(self, fit: Fit, rival: Fit, run: Pass, columns: Cube, data: Data) -> bool:
        """Whether it predicts the fresh rows better, each block of them left out of its fit."""
        rows = np.arange(len(data.weights))[-self.fresh :]
        total, costs = gram_of(columns, data.weights), 2 * np.log(run.spreads).sum(axis=1)
        for block in np.array_split(rows, FRESH_BLOCKS):
            step = solve_step(total - gram_of(columns[block], data.weights[block]), fit)
            costs[block] += ((columns[block] @ np.append(-step, 1.0)) ** 2).sum(axis=1)
        rivals = row_costs(run_filter(rival, data)) + jump_costs(rival)
        gain = data.weights[rows] @ (rivals - costs - jump_costs(fit))[rows]
        return rival.cost == np.inf or bool(
            gain > ACCEPT and fit.cost < rival.cost + fit.anchor.size
        )

    def _data(self) -> Data:
        first = self.memory + int(np.argmax(self.quality[self.memory :] >= Quality.GOOD))
        poor = np.r_[True, self.quality[first + 1 :] < Quality.GOOD]
        restarts = np.convolve(poor, np.ones(MAX_ORDER))[: len(poor)] > 0
        age = np.arange(len(poor))[::-1] / (MEMORY * max(self.settling, 40))
        rows = np.arange(len(poor))
        since = rows - np.maximum.accumulate(
            np.where(self.quality[first:] == Quality.EXCITED, rows, 0)
        )
        stirred = np.where(since <= AFTERMATH * self.settling, 1.0, CALM_WEIGHT)
        weights = np.where(restarts, 0.0, stirred * np.exp(-age))
        return Data(
            self.signals, first, restarts.astype(int), weights, self.settling, self.sensor_floor
        )

    def _silent_outputs(self, fit: Fit, x: Matrix, gram: Matrix) -> Indices:
        """Wald's test that an output's input entries, and its network, are all zero."""
        model = fit.model
        covariance = np.linalg.inv(
            with_prior(gram, fit)[0][: model.first_weight, : model.first_weight]
        )
        driver = model.signal[model.column] - model.outputs
        scores = np.zeros(model.outputs)
        for i in range(model.outputs):
            own = np.flatnonzero(
                (model.row == i) & (driver != i - model.outputs) & (driver < model.inputs)
            )
            scores[i] = model.theta[own] @ np.linalg.solve(
                covariance[np.ix_(own, own)], model.theta[own]
            )
        wanted = np.array([output.weight > 0 for output in self.config.outputs])
        return np.flatnonzero(wanted & ~(scores > RESPONSE_SCORE))


def _forecast_errors(run: Pass, data: Data, ahead: int) -> Matrix:
    """RMS error, (ahead, outputs), of free runs from rows spread over the record's latter half."""
    rows, space = len(data.restarts), run.space
    starts = np.unique(np.linspace(rows // 2 - ahead, rows - 1 - ahead, FORECASTS).astype(int))
    starts = starts[starts > 0]
    breaks = np.cumsum(data.restarts)
    starts = starts[breaks[starts + ahead] == breaks[starts - 1]]
    errors = np.zeros((len(starts), ahead, space.y.size))
    forecast = make_forecast(space, ahead)
    forecast_errors(
        forecast, space, run.estimates[starts], data.signals, data.first + starts, errors
    )
    return np.sqrt(np.mean(errors**2, axis=0)) if len(starts) else errors[:, 0]


def _beats_standing_still(design: Design, signals: Matrix) -> bool:
    """Whether each input moved, and forecasts remove most of the error of expecting no change."""
    model, ahead = design.model, len(design.errors)
    y, u = np.split(signals[:, : model.outputs + model.inputs], [model.outputs], axis=1)
    if not ahead or np.ptp(u, axis=0).min() < 0.04 or len(y) < 2 * design.response.settling:
        return False
    return bool(
        (design.errors[-1] < 0.5 * np.sqrt(np.mean((y[ahead:] - y[:-ahead]) ** 2, 0))).all()
    )
