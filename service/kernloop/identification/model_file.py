"""The model file: versioned JSON that holds a `Model` in the user's units, and its signals.

Kernels trust every shape and index, and files come from outside, so all of them are checked here.
The API imports this module, so numba loads only when a model is built or taken apart.
"""

from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field, ValidationError, model_validator

from kernloop.config import MAX_CHANNELS, LoopConfig, Seconds, Settings, Signal, Value
from kernloop.names import KindName

if TYPE_CHECKING:
    from kernloop.models.model import Model

MAX_BYTES = 16 * 2**20
MAX_TERMS = 2048
MAX_LAG = 10_000
MAX_PARAMETERS = 32_768
MAX_UNITS = 512  # of a network, and also of its inputs
MAX_DEGREE = 8
MAX_INNER_STATES = 64
MAX_INNER_ORDER = 3
MAX_STRIDE = 1_000_000
SAMPLE_TIME_TOLERANCE = 0.02

Number = Annotated[float, Field(ge=-1e100, le=1e100)]
Index = Annotated[int, Field(ge=0, le=MAX_LAG)]
Numbers = Annotated[list[Number], Field(max_length=MAX_PARAMETERS, fail_fast=True)]
Rows = Annotated[list[Numbers], Field(max_length=MAX_UNITS, fail_fast=True)]
Pairs = Annotated[list[tuple[Index, Index]], Field(fail_fast=True)]
Factors = Annotated[tuple[Index, ...], Field(max_length=MAX_DEGREE)]


class Network(Settings):
    """Reads z = projection x + shift. Each kind fills in only its own part."""

    projection: Rows = Field(min_length=1)
    shift: Numbers
    gain: Numbers
    weights: Numbers
    centres: Rows = Field([], description="`kpca`, `rbf`: units by inputs.")
    mixing: Rows = Field([], description="`kpca`, `rbf`: features by units.")
    centring: Numbers = Field([], description="`kpca`, `rbf`: one per feature.")
    hidden: int = Field(0, ge=0, le=MAX_UNITS, description="`mlp`: hidden units.")
    monomials: list[tuple[Index, bool, Factors]] = Field(
        [],
        max_length=MAX_PARAMETERS,
        fail_fast=True,
        description="`rational`: output, whether in the denominator, and factors.",
    )


class Inner(Settings):
    """The states of paths with lags of their own: w(k+1) = rows x. Each has a gain of one."""

    rows: Rows = Field(min_length=1, max_length=MAX_INNER_STATES, description="States by terms.")
    via: list[Index | None] = Field(
        max_length=MAX_TERMS,
        fail_fast=True,
        description="For each term, the state that it reads in place of its signal, or null.",
    )


class Sampling(Settings):
    """How the rows of a log relate to the model's samples. A loop needs none of it."""

    stride: int = Field(default=1, ge=1, le=MAX_STRIDE, description="Rows in one model sample.")
    lead: bool = Field(default=False, description="Outputs answer the same row's inputs.")
    saturation: list[tuple[Value | None, Value | None]] = Field(
        default=[], max_length=MAX_CHANNELS, description="Each output's lowest and highest reading."
    )
    overflow: bool = Field(default=False, description="The plant stops there, not just a sensor.")


class ModelFile(Settings):
    """y(k+1) = A x + bias + gain * network(x). Signals count outputs first, then inputs."""

    format: Literal["kernloop-model"]
    version: Literal[1, 2] = Field(description="2 if there are inner states.")
    kind: KindName
    sample_time: Seconds | None = Field(description="Null if the log did not say.")
    named: bool = Field(description="False if the log had no names: signals match by position.")
    outputs: list[Signal] = Field(min_length=1, max_length=MAX_CHANNELS)
    inputs: list[Signal] = Field(
        min_length=1, max_length=2 * MAX_CHANNELS, description="Measured disturbances too."
    )
    terms: Pairs = Field(min_length=1, max_length=MAX_TERMS, description="x: signal and lag.")
    entries: Pairs = Field(max_length=MAX_PARAMETERS, description="A: row and column.")
    coefficients: Numbers = Field(description="A: one per entry.")
    bias: Numbers
    network: Network | None = None
    inner: Inner | None = Field(default=None, exclude_if=lambda inner: inner is None)
    sampling: Sampling = Sampling()

    @classmethod
    def parse(cls, data: bytes | str) -> Self:
        """Read a file's content. A ValueError names the first fault."""
        if len(data) > MAX_BYTES:
            raise ValueError(f"a model file holds at most {MAX_BYTES >> 20} MiB")
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"])) or "its content"
            raise ValueError(f"not a usable model file: {place}: {fault['msg']}") from None

    @classmethod
    def of(
        cls,
        model: "Model",
        signals: list[Signal],
        sample_time: float | None,
        named: bool = True,
        sampling: Sampling | None = None,
    ) -> Self:
        """For a running loop: `ModelFile.of(model, config.signals, sample_time)`."""
        from kernloop.identification.model_parts import parts_of

        plain = [signal.model_dump(include={"name", "min", "max"}) for signal in signals]
        return cls.model_validate(
            {
                "format": "kernloop-model",
                "version": 2 if model.inner.size else 1,
                "sample_time": sample_time,
                "named": named,
                "outputs": plain[: model.outputs],
                "inputs": plain[model.outputs :],
                **parts_of(model),
                "sampling": sampling or Sampling(),
            }
        )

    def to_model(self) -> "Model":
        """The model, with the signals in the file's order."""
        return self._build([*range(len(self.outputs) + len(self.inputs))], len(self.inputs), 0)

    def for_loop(self, config: LoopConfig) -> tuple["Model", float]:
        """The model with its signals in the loop's order, and its sample time."""
        if self.sample_time is None:
            raise ValueError(
                "the model has no sample time, because its log had no time column: "
                "identify it again with --sample-time"
            )
        multiple = max(round(self.sample_time / config.sample_time), 1)
        if abs(multiple * config.sample_time / self.sample_time - 1) > SAMPLE_TIME_TOLERANCE:
            raise ValueError(
                f"the model's sample time ({self.sample_time:g} s) is not a whole multiple of the "
                f"loop's ({config.sample_time:g} s): identify it again with "
                f"--sample-time {config.sample_time:g}"
            )
        driving = [*config.inputs, *config.disturbances]
        outputs = self._places("output", self.outputs, [*config.outputs], len(config.outputs))
        inputs = self._places("input", self.inputs, driving, len(config.inputs))
        place = outputs + [len(outputs) + i for i in inputs]
        model = self._build(place, len(config.inputs), len(config.disturbances))
        if not np.isin(model.signal - model.outputs, range(model.inputs)).any():
            raise ValueError("in this model none of the loop's inputs moves an output")
        return model, multiple * config.sample_time

    def _places(self, role: str, ours: list[Signal], loops: list[Signal], needed: int) -> list[int]:
        """Where each of our signals stands among the loop's, whose first `needed` must be met."""
        names, loop_names = [signal.name for signal in ours], [signal.name for signal in loops]
        if not self.named and needed <= len(ours) <= len(loops):
            return list(range(len(ours)))
        if self.named and set(loop_names[:needed]) <= set(names) <= set(loop_names):
            return [loop_names.index(name) for name in names]
        advice = "their names must match" if self.named else "their numbers must match"
        raise ValueError(
            f"the model's {role}s are {names} but the loop's are {loop_names}: {advice}"
        )

    def _build(self, places: list[int], inputs: int, disturbances: int) -> "Model":
        from kernloop.identification.model_parts import assemble

        return assemble(self.model_dump(), places, inputs, disturbances)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        outputs, names = len(self.outputs), [signal.name for signal in self.outputs + self.inputs]
        _require(len(set(names)) == len(names), "each signal needs its own name")
        _require(all(s < len(names) for s, _ in self.terms), "a term names a missing signal")
        inside = all(row < outputs and column < len(self.terms) for row, column in self.entries)
        _require(inside, "an entry lies outside A")
        _require(len(set(self.entries)) == len(self.entries), "an entry is repeated")
        _require(len(self.coefficients) == len(self.entries), "each entry needs one coefficient")
        _require(len(self.bias) == outputs, "each output needs one bias")
        _require(len(self.sampling.saturation) in (0, outputs), "saturation needs every output")
        linear = self.kind == "linear"
        _require(linear == (self.network is None), "every kind but linear has a network")
        if self.network is not None:
            _check_network(self.network, self.kind, len(self.terms), outputs)
        _require((self.version == 2) == bool(self.inner), "version 2, and no other, has `inner`")
        if self.inner is not None:
            _check_inner(self.inner, self.terms, outputs, self.network)
        return self


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _check_inner(
    inner: Inner, terms: list[tuple[int, int]], outputs: int, net: Network | None
) -> None:
    _require(len(inner.via) == len(terms), "`via` needs every term")
    _require({len(row) for row in inner.rows} == {len(terms)}, "an inner state needs every term")
    signal, lag = np.transpose(terms)
    via = np.array([-1 if state is None else state for state in inner.via])
    direct = via < 0
    _require(set(via[~direct]) == set(range(len(inner.rows))), "`via` must name each inner state")
    _require(lag[~direct].max() < MAX_INNER_ORDER, "a term reads an inner state too far back")
    reads = net is not None and np.array(net.projection)[:, ~direct].any()
    _require(not reads, "a network reads no inner state")
    for state, row in enumerate(np.array(inner.rows)):
        own = via == state
        driver, *others = set(signal[own])
        _require(driver >= outputs and not others, "an inner state follows one input")
        driven = direct & (signal == driver)
        _require(not row[~own & ~driven].any(), "an inner state reads only itself and its input")
        a = np.r_[1.0, -np.bincount(lag[own], row[own])]
        _require(bool((np.abs(np.roots(a)) < 1).all()), "an inner state must be stable")
        # Slow lags make both sums tiny, so rounding is allowed for as well.
        is_one = abs(row[driven].sum() - a.sum()) <= 1e-6 * a.sum() + 1e-14
        _require(is_one and row[driven].any(), "an inner state must have a gain of one")


def _check_network(net: Network, kind: KindName, terms: int, outputs: int) -> None:
    def is_matrix(rows: list[list[float]], columns: int) -> bool:
        return {len(row) for row in rows} == {columns}

    size = len(net.projection)
    _require(is_matrix(net.projection, terms), "each row of the projection needs every term")
    _require(len(net.shift) == size, "each row of the projection needs one shift")
    _require(len(net.gain) == outputs, "each output needs one gain")
    if kind == "rational":
        inside = all(o < outputs and max(f, default=0) < size for o, _, f in net.monomials)
        _require(inside, "a monomial names a missing output or factor")
        weights = len(net.monomials)
    elif kind == "mlp":
        _require(net.hidden > 0, "an mlp needs hidden units")
        weights = net.hidden * (size + 1) + outputs * (net.hidden + 1)
    else:
        _require(is_matrix(net.centres, size), "each centre needs every input of the network")
        _require(is_matrix(net.mixing, len(net.centres)), "each row of mixing needs every centre")
        _require(len(net.centring) == len(net.mixing), "each feature needs one centring")
        weights = outputs * len(net.mixing)
    _require(len(net.weights) == weights, f"this network needs {weights} weights")
