"""A loop's configuration. Times are in seconds and values in the user's units."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from kernloop.names import ActionName, AlarmName, KernelName, KindName, LawName, ModeName

MAX_CHANNELS = 16  # of each of inputs, outputs and disturbances
MAX_PREVIEW = 256  # rows of r in one step
MAX_HIDDEN = 128
MAX_LEVELS = 1000
MAX_SEGMENTS = 1000  # of a program
MAX_REFINEMENTS = 100
MAX_MAGNITUDE = 1e15
MAX_SETTLING_SAMPLES = 1_000_000


Value = Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Positive = Annotated[float, Field(ge=1 / MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Seconds = Annotated[float, Field(ge=1e-6, le=1e9)]
Duration = Annotated[float, Field(ge=0, le=1e9)]
Names = Annotated[list[str], Field(max_length=MAX_CHANNELS)]
Row = Annotated[list[Value], Field(max_length=MAX_CHANNELS)]
Hidden = Annotated[int, Field(ge=1, le=MAX_HIDDEN)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Signal(Settings):
    name: str = Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f]+$")
    min: Value
    max: Value

    @property
    def span(self) -> float:
        return self.max - self.min

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.span < max(1e-9 * abs(self.max), 1 / MAX_MAGNITUDE):
            raise ValueError(f"{self.name}: max ({self.max}) must be above min ({self.min})")
        return self


class Input(Signal):
    """An actuator, and the limits that every move keeps."""

    safe: Value = Field(description="Where the actuator goes on a fault.")
    initial: Value | None = Field(
        default=None, description="Its value at takeover. Default: `safe`."
    )
    rate: Positive | None = Field(default=None, description="Largest change per second.")
    probe: Positive | None = Field(
        default=None, description="Largest move of the plant test. Default: its own choice."
    )
    raises: Names = Field(default=[], description="The outputs that rise when this input does.")
    lowers: Names = Field(default=[], description="The outputs that fall when this input rises.")
    rest: Value | None = Field(
        default=None,
        description="Where it settles when it is spare. Default: the value nearest zero.",
    )
    cost: float = Field(
        default=1.0,
        ge=0,
        le=1e6,
        description="What a whole range away from `rest` costs, beside the other inputs.",
    )
    levels: int | None = Field(
        default=None,
        ge=2,
        le=MAX_LEVELS,
        description="The move takes only this many evenly spaced values. 2 is on-off.",
    )
    dwell: Duration | None = Field(
        default=None, description="With `levels`: the least time between two changes."
    )

    @property
    def resting(self) -> float:
        return min(max(0.0, self.min), self.max) if self.rest is None else self.rest

    @property
    def spacing(self) -> float:
        """Between two levels; 0 for an input that takes any value."""
        return self.span / (self.levels - 1) if self.levels else 0.0

    @model_validator(mode="after")
    def _stays_in_range(self) -> Self:
        for key, value in (("safe", self.safe), ("initial", self.initial), ("rest", self.rest)):
            if value is not None and not self.min <= value <= self.max:
                raise ValueError(f"{self.name}: {key} ({value}) is outside min and max")
        if self.probe is not None and self.probe > self.span:
            raise ValueError(f"{self.name}: probe ({self.probe}) is larger than the range")
        return self

    @model_validator(mode="after")
    def _fits_its_levels(self) -> Self:
        if not self.levels:
            if self.dwell is not None:
                raise ValueError(f"{self.name}: dwell needs levels")
            return self
        steps = (self.safe - self.min) / self.spacing
        if abs(steps - round(steps)) > 1e-6:
            raise ValueError(
                f"{self.name}: safe ({self.safe}) is not one of its {self.levels} levels, "
                f"which are {self.spacing:g} apart"
            )
        return self


class Output(Signal):
    """A measurement, and the range that it must stay in."""

    weight: float = Field(
        default=1.0, ge=0, le=1e3, description="Its error's worth. 0: range only."
    )
    band: float = Field(
        default=0.0, ge=0, description="No error is counted within this distance of the setpoint."
    )
    hold_time: Duration | None = Field(
        default=None,
        description="How long this sensor may be silent before it is lost. Default: the loop's.",
    )

    @model_validator(mode="after")
    def _band_fits(self) -> Self:
        if self.band > self.span:
            raise ValueError(f"{self.name}: band ({self.band}) is larger than the range")
        return self


class Disturbance(Signal):
    """A measured signal that the loop cannot move. Its usual range sets its scale."""


class Controller(Settings):
    law: LawName = "predictive"
    speed: float = Field(
        default=1.0, ge=0.05, le=20, description="Above 1 is faster, below 1 gentler."
    )
    nominal_gain: Annotated[list[Row], Field(max_length=MAX_CHANNELS)] | None = Field(
        default=None,
        description="`kpca-nn`: one-sample gain, outputs by inputs. Skips commissioning.",
    )
    kpca: bool = Field(default=True, description="`kpca-nn`: pass the setpoints through KPCA.")
    kernel: KernelName = Field(default="sigmoid", description="`kpca-nn`: the kernel of that KPCA.")
    hidden: Hidden = Field(
        default=8, description="`kpca-nn`: hidden units of the controller network."
    )
    tolerance: float = Field(
        default=1e-4, ge=1e-9, le=0.1, description="`kpca-nn`: learning stops at this scaled error."
    )
    refinements: int | None = Field(
        default=None,
        ge=0,
        le=MAX_REFINEMENTS,
        description="`kpca-nn`: the most corrections on the model before a move. 0: none.",
    )

    @property
    def learns_in_place(self) -> bool:
        """Whether the law changes its model at every sample, and runs no observer."""
        return self.law == "kpca-nn"

    @field_validator("nominal_gain", mode="before")
    @classmethod
    def _one_number_is_one_by_one(cls, gain: object) -> object:
        return [[gain]] if isinstance(gain, int | float) else gain


class ModelSettings(Settings):
    kind: KindName | None = Field(
        default=None, description="Default: `kpca`; `mlp` under `kpca-nn`."
    )
    hidden: Hidden = Field(default=8, description="`mlp`: hidden units.")


class LoopConfig(Settings):
    mode: ModeName = Field(default="manual", description="The mode that the loop starts in.")
    sample_time: Seconds
    settling_time: Seconds | None = Field(
        default=None, description="A rough open-loop settling time."
    )
    hold_time: Duration | None = Field(
        default=None,
        description="How long a move is held without readings or replies. Default: 3 samples.",
    )
    inputs: list[Input] = Field(min_length=1, max_length=MAX_CHANNELS)
    outputs: list[Output] = Field(min_length=1, max_length=MAX_CHANNELS)
    disturbances: list[Disturbance] = Field(default=[], max_length=MAX_CHANNELS)
    alarms: dict[AlarmName, ActionName] = Field(
        default={}, description="What each alarm does to the actuators. Default: `safe`."
    )
    controller: Controller = Controller()
    model: ModelSettings = ModelSettings()
    seed: int = Field(
        default=0, ge=0, lt=2**32, description="Seeds the plant test and initial weights."
    )

    @property
    def signals(self) -> list[Signal]:
        """Outputs, inputs, then disturbances: the order of every record's columns."""
        return [*self.outputs, *self.inputs, *self.disturbances]

    @property
    def model_kind(self) -> KindName:
        return self.model.kind or ("mlp" if self.controller.law == "kpca-nn" else "kpca")

    @property
    def hold_seconds(self) -> float:
        return 3 * self.sample_time if self.hold_time is None else self.hold_time

    def samples_in(self, seconds: float) -> int:
        """Whole samples, counting one that rounding leaves a hair short."""
        return int(seconds / self.sample_time + 1e-6)

    @field_validator("alarms")
    @classmethod
    def _a_runaway_stops(cls, alarms: dict[AlarmName, ActionName]) -> dict[AlarmName, ActionName]:
        if alarms.get("runaway", "safe") != "safe":
            raise ValueError("runaway is always safe")
        return alarms

    @model_validator(mode="after")
    def _hints_name_outputs(self) -> Self:
        outputs = [output.name for output in self.outputs]
        for actuator in self.inputs:
            if unknown := sorted({*actuator.raises, *actuator.lowers} - {*outputs}):
                raise ValueError(
                    f"{actuator.name}: raises and lowers take names of outputs, {outputs}; "
                    f"got {unknown}"
                )
            if both := sorted({*actuator.raises} & {*actuator.lowers}):
                raise ValueError(f"{actuator.name} cannot both raise and lower {both}")
        return self

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        names = [signal.name for signal in self.signals]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"each signal needs its own name; repeated: {repeated}")
        if not any(output.weight for output in self.outputs):
            raise ValueError("at least one output needs a weight above 0")
        if (self.settling_time or 0) > MAX_SETTLING_SAMPLES * self.sample_time:
            raise ValueError(
                f"settling_time is over {MAX_SETTLING_SAMPLES} samples: raise sample_time"
            )
        if (gain := self.controller.nominal_gain) is not None:
            if self.controller.law != "kpca-nn":
                raise ValueError("controller.nominal_gain applies only to the kpca-nn law")
            if [len(row) for row in gain] != [len(self.inputs)] * len(self.outputs):
                raise ValueError(
                    f"controller.nominal_gain needs {len(self.outputs)} row(s), one per output, "
                    f"of {len(self.inputs)} value(s), one per input"
                )
            if not all(any(row) for row in gain):
                raise ValueError("controller.nominal_gain has an output that no input moves")
        return self


class Segment(Settings):
    """A straight line from the last setpoint. One that ends where it began is a soak."""

    to: Row = Field(description="Where it ends: one value for each output.")
    over: Duration = Field(description="How long it takes. 0 is a step.")
    within: Annotated[list[Positive | None], Field(max_length=MAX_CHANNELS)] | None = Field(
        default=None,
        description="For each output: the program waits while it is farther than this from its "
        "setpoint. Default: it never waits.",
    )

    @field_validator("to", "within", mode="before")
    @classmethod
    def _one_number_is_a_row(cls, values: object) -> object:
        return [values] if isinstance(values, int | float) else values


class Program(Settings):
    segments: list[Segment] = Field(min_length=1, max_length=MAX_SEGMENTS)


def check_setpoint(what: str, values: list[float], config: LoopConfig) -> None:
    """For callers that must know before the loop exists. The loop checks it again."""
    if len(values) != len(config.outputs):
        raise ValueError(f"{what} needs {len(config.outputs)} value(s), one for each output")
    for value, output in zip(values, config.outputs, strict=True):
        if not output.min <= value <= output.max:
            raise ValueError(f"{what} {value:g} is outside the range of {output.name}")
