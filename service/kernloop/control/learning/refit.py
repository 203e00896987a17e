"""One refit, from a copy of the record to a design. A pure function, so it can run anywhere."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.ndimage import binary_opening
from threadpoolctl import ThreadpoolController

from kernloop.config import LoopConfig
from kernloop.control.design import Design, Trim, hinted_signs, make_design, trimmed
from kernloop.control.learning.hindsight import best_trim
from kernloop.control.learning.known import Known
from kernloop.control.learning.trial import rebuild
from kernloop.control.record import Quality, Record, carry_over, fresh_table, make_record
from kernloop.estimation.dataset import Dataset
from kernloop.estimation.disturbances import period_of, without_rhythm
from kernloop.estimation.estimate import Linear, fit_paths, fit_whole
from kernloop.estimation.forecast import forecast_errors, rms_of
from kernloop.estimation.likelihood import Fit, polish, run_filter, start_fit, with_jumps_found
from kernloop.estimation.observer import seed_observer
from kernloop.estimation.slew import NO_SLEW, likeliest_slew, slewed
from kernloop.models.model import jacobians
from kernloop.runtime.packing import pack, unpack
from kernloop.runtime.state import Bytes, Indices, Matrix, State, Vector

FEWEST_ROWS = 12
MEMORY = 12  # aftermaths over which a stirred row's weight falls to 1/e
OUTDATED = 0.05  # the weight of a row from before the plant changed
LONGEST_BRIDGE = 3  # missed ticks across which the inputs are taken to have stood
EVIDENCE = 20.0  # in -2 log-likelihood, for an input's direction. Less is quicker, and less sure.
USABLE_DOUBT = 0.4  # more starts sooner, on a rougher model
SURE = 0.15  # the doubt under which a model needs no more tests
CLEAR, PLAIN = 3.0, 10.0  # standard deviations of a gain that is likely there, and that surely is
QUICK_RHYTHM = 15  # time scales in a period, under which it may be mistaken for the plant
SURE_SIGN = 4.0  # standard deviations of a gain, from which its direction is never reversed
LEAST_REACH = 0.03  # of an output's range: a first model whose inputs do less is only a beginning
SKEW = 0.5  # samples: another driver moves the inputs between the readings, not in step with them
LONGEST_SCALE = 50  # ticks. A slower loop gets longer ticks.
_THREADS = ThreadpoolController()


class Refit(State):
    """What a job found. Unless `design` is empty, it is a packed design that should be used."""

    ticket: int
    design: Bytes
    silent: Indices  # outputs that did not answer the inputs
    leaning: Matrix = np.zeros((0, 0))  # (outputs, inputs) likely directions, if too unsure to use


def refit_of(ticket: int, design: Design | None = None, silent: Indices | None = None) -> Refit:
    packed = np.frombuffer(b"" if design is None else pack(design), np.uint8).copy()
    silent = np.zeros(0, int) if silent is None else silent
    return Refit(ticket=ticket, design=packed, silent=silent)


def design_of(refit: Refit) -> Design | None:
    return unpack(refit.design.tobytes()) if refit.design.size else None


@dataclass(frozen=True)
class RefitJob:
    ticket: int
    config: LoopConfig
    record: Record
    scale: float  # ticks, as in `Schedule`
    aftermath: int
    sensor_floor: Vector
    known: Known | None = None
    search: bool = True  # look for a structure from nothing, as well as near the known one
    afresh: bool = False  # the known model has failed, so it says nothing of the gains
    since_change: int = 2**40  # rows since the plant was seen to be no longer what it was
    proved: bool = False  # the closed loop has proved some design
    way_back: Bytes | None = None  # a proved design, to be built again in place of any fit
    doubted: Matrix | None = None  # signs that may be wrong: only a fit that reverses them will do
    tune: bool = False  # try other trims on the newest rows
    passive: bool = False  # something else drove the plant, and may have kept it stable
    patient: bool = True  # a first model must be a sure one,
    whole: bool = True  # and have every input in it

    def run(self) -> Refit:
        if self.way_back is not None:
            return refit_of(self.ticket, rebuild(self.way_back, self.config))
        # One thread: the matrices are small, and sums must not depend on the number of cores.
        with _THREADS.limit(limits=1), np.errstate(all="ignore"):
            try:
                return self._refit()
            except np.linalg.LinAlgError:
                return refit_of(self.ticket)

    def _dataset(self) -> Dataset:
        record = self.record
        first = record.memory + int(
            np.argmax(record.quality[record.memory : record.k + 1] >= Quality.GOOD)
        )
        quality, rows = record.quality[first : record.k + 1], np.arange(record.k + 1 - first)
        gaps = binary_opening(quality == Quality.UNSEEN, np.ones(LONGEST_BRIDGE + 1))
        poor = gaps | (quality == Quality.SEEN)
        restarts = poor | np.r_[True, poor[:-1]]
        stirs = np.where(quality == Quality.EXCITED, rows, np.nan)
        since, until = (
            rows - np.fmax.accumulate(stirs),
            np.fmin.accumulate(stirs[::-1])[::-1] - rows,
        )
        shown = ((since <= self.aftermath) | (until <= self.scale)) & ~poor
        weights = shown * np.exp(-np.cumsum(shown[::-1])[::-1] / (MEMORY * max(self.aftermath, 50)))
        weights[: max(len(rows) - self.since_change, 0)] *= OUTDATED
        return Dataset(
            signals=record.signals[: record.k + 1],
            inputs=record.inputs,
            first=first,
            seen=fresh_table(record.fresh[first : record.k + 1], record.outputs),
            restarts=restarts.astype(int),
            weights=weights,
            recency=np.maximum(weights, ~poor * np.exp(-rows[::-1] / (record.capacity / 2))),
            scale=self.scale,
            sensor_floor=self.sensor_floor,
        )

    def _refit(self) -> Refit:
        config, known, moves = self.config, self.known, self._dataset()
        wanted = np.flatnonzero([output.weight > 0 for output in config.outputs])
        slew, m = known.slew if known else np.full(moves.inputs, NO_SLEW), moves.inputs
        if np.count_nonzero(moves.weights) < FEWEST_ROWS:
            data = slewed(moves, slew)
            return self._retuned(data, slew) if known else refit_of(self.ticket, silent=wanted)
        hints = hinted_signs(config)
        signs = np.where(hints != 0, hints, known.provenance.signs if known else 0.0)
        linear, data, slew = self._fit_linear(moves, slew, signs, wanted)
        if self.doubted is not None:
            as_it_is = self._fit_paths(data, signs + self.doubted, wanted)
            if linear.cost > as_it_is.cost - EVIDENCE / 2:
                return refit_of(self.ticket)
        is_clear, doubt = np.abs(linear.gain) > CLEAR * linear.error, linear.doubt(wanted, m)
        if not known and (refusal := self._refusal(linear, is_clear[:, :m], doubt, wanted)):
            return refusal

        rng = np.random.default_rng([config.seed, abs(self.ticket)])
        doubt = doubt if is_clear[wanted, :m].any(axis=1).all() else np.inf
        knows_less = known is not None and doubt >= max(2 * known.provenance.doubt, SURE)
        knows_less &= not self.afresh
        kind = config.model_kind if doubt < np.inf else "linear"
        resumed = self._resumed(data)
        fit = fit_whole(linear, data, kind, config.model, rng, resumed, knows_less)
        if not fit.cost < np.inf:
            return refit_of(self.ticket)
        design = self._design(fit, data, slew)
        reach = np.abs(design.response.gain[wanted, :m]).sum(axis=1)
        if not known and self.whole and (reach < LEAST_REACH).any():
            return refit_of(self.ticket)
        factor = int(design.response.scale / LONGEST_SCALE + 1)
        if factor > 1 and len(data.weights) > 4 * design.response.scale and not fit.anchor.size:
            return self._coarser(factor).run()
        if known and fit.model is known.model:
            return self._kept(design)
        # A loop with a wrong sign would not have been proved.
        is_sure = self.proved & (np.abs(linear.gain) > SURE_SIGN * linear.error)
        design.provenance = design.provenance.replace(
            paths=np.frombuffer(pack(linear.paths), np.uint8),
            signs=np.where(is_sure, np.sign(linear.gain), signs),
            gain_errors=linear.steady_error,
            doubt=doubt,
        )
        return refit_of(self.ticket, design)

    def _fit_linear(
        self, moves: Dataset, slew: Vector, signs: Matrix, wanted: Indices
    ) -> tuple[Linear, Dataset, Vector]:
        """The paths, the positions that they were fitted to, and the slew behind those."""
        forced, data = signs if self.doubted is None else signs - self.doubted, slewed(moves, slew)
        linear = self._fit_paths(data, forced, wanted)
        if self.search and (found := likeliest_slew(moves, linear, slew)) is not slew:
            slew, data = found, slewed(moves, found)
            linear = self._fit_paths(data, forced, wanted)
        if self.known and (lost := self.known.signs_of_lost_inputs(linear.gain)).any():
            linear = self._fit_paths(data, np.where(signs != 0, signs, lost), wanted)
        return linear, data, slew

    def _refusal(
        self, linear: Linear, is_clear: np.ndarray, doubt: float, wanted: Indices
    ) -> Refit | None:
        """Unless these paths will do for a first model, what the plant test should know."""
        m = is_clear.shape[1]
        evidence = np.where(is_clear[wanted].any(axis=1), np.inf, 0.0)
        is_plain = (np.abs(linear.gain) > PLAIN * linear.error)[wanted, :m].any(axis=1)
        for n in np.flatnonzero((evidence > 0) & (self.patient | ~is_plain)).tolist():
            evidence[n] = linear.evidence(int(wanted[n]), m)
        is_usable = doubt < USABLE_DOUBT or not self.patient
        is_usable &= bool(is_clear.any(axis=0).all()) or not self.whole
        if is_usable and not (evidence < EVIDENCE).any():
            return None
        leaning = np.sign(linear.gain[:, :m]) * is_clear
        leaning[wanted[evidence < EVIDENCE / 2]] = 0.0
        return refit_of(self.ticket, silent=wanted[evidence < EVIDENCE]).replace(leaning=leaning)

    def _retuned(self, data: Dataset, slew: Vector) -> Refit:
        """No row shows the plant, so only its disturbances are learned."""
        fit = self._resumed(data)
        if fit is None or np.count_nonzero(data.recency) < FEWEST_ROWS:
            return refit_of(self.ticket)
        fit = polish(with_jumps_found(fit, data), data, 3, hold_model=True)
        return (
            self._kept(self._design(fit, data, slew))
            if fit.cost < np.inf
            else refit_of(self.ticket)
        )

    def _kept(self, design: Design) -> Refit:
        assert self.known is not None
        errors, slew = design.provenance.errors, design.provenance.slew
        design.provenance = self.known.provenance.replace(errors=errors, slew=slew)
        return refit_of(self.ticket, design)

    def _fit_paths(self, data: Dataset, signs: Matrix, wanted: Indices) -> Linear:
        known = self.known
        paths = (
            unpack(known.provenance.paths.tobytes())
            if known and known.provenance.paths.size and not self.afresh
            else []
        )
        may_own = not self.config.controller.learns_in_place  # which needs a model of signals alone
        may_grow = self.passive or (known is not None and known.response.growth > 0)
        views, turn = [data], self.ticket if self.since_change > MEMORY * self.aftermath else None
        if known and 0 < (period := period_of(known.noise)) < QUICK_RHYTHM * data.scale:
            views.append(without_rhythm(data, period))
        fits = [
            fit_paths(view, signs, paths, self.search, may_own, may_grow, turn)
            for view in views
            if np.count_nonzero(view.weights) >= FEWEST_ROWS
        ]
        return min(fits, key=lambda fit: fit.doubt(wanted, data.inputs))

    def _resumed(self, data: Dataset) -> Fit | None:
        if self.known is None:
            return None
        fit, provenance = start_fit(self.known.model, self.known.noise, data), self.known.provenance
        return replace(fit, anchor=provenance.anchor, spread=provenance.spread)

    def _design(self, fit: Fit, data: Dataset, slew: Vector) -> Design:
        run = run_filter(fit, data)
        d_x = jacobians(fit.model, run.x[data.restarts == 0]).mean(axis=0)
        design = make_design(fit.model, fit.noise, d_x, self.config, self.record.stride)
        design.provenance.slew = slew
        first = Trim(skew=SKEW / self.record.stride if self.passive else 0.0)
        trim, controller = self.known.trim if self.known else first, self.config.controller
        if self.known and self.proved and self.since_change < MEMORY * self.aftermath:
            moved = np.abs(design.response.dead_time - self.known.response.dead_time)[
                :, : data.inputs
            ]
            trim = trim.replace(wander=max(trim.wander, moved.min(axis=1).max()))
        if self.tune and controller.law == "predictive" and not design.response.growth:
            setpoints, smooth = (
                self.record.setpoints[data.first : len(data.signals)],
                run.estimates[:, : data.outputs],
            )
            build = partial(trimmed, design)
            trim = best_trim(build, trim, data, setpoints, smooth, controller.speed)
        design = trimmed(design, trim)
        ahead = min(len(design.predictive.inputs), len(data.weights) // 4)
        errors = forecast_errors(fit.space, run.estimates, data, ahead, data.recency)
        design.provenance = design.provenance.replace(
            anchor=fit.anchor, spread=fit.spread, errors=rms_of(errors)
        )
        seed_observer(design.observer, run.state, run.covariance)
        return design

    def _coarser(self, factor: int) -> "RefitJob":
        old, config = self.record, self.config
        sizes = old.outputs, old.inputs, len(config.disturbances)
        carry_over(old, record := make_record(sizes, factor * old.stride))
        scale, aftermath = max(self.scale / factor, LONGEST_SCALE / 2), self.aftermath // factor
        return replace(
            self,
            record=record,
            scale=scale,
            aftermath=aftermath,
            known=None,
            patient=False,
            whole=False,
        )
