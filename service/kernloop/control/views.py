"""The shapes in which a loop describes itself. Values are in the user's units; times in seconds."""

from typing_extensions import TypedDict

Values = list[float | None]  # one for each channel; None where there is none yet


class Commissioning(TypedDict):
    running: bool
    progress: float  # 0 to 1


class ModelStatus(TypedDict):
    kind: str | None  # of the model in use: `linear` until a network earns its place
    trusted: bool
    refits: int
    on_trial: bool  # the closed loop has not proved it yet
    withdrawn: int  # models that failed their trial
    needs: str | None  # in manual or shadow mode, what it would take to have a model
    can_roll_back: bool


class ErrorTotals(TypedDict):
    count: int
    absolute_sum: Values
    square_sum: Values
    recent_rms: Values


class Indices(TypedDict):
    samples: int
    auto_samples: int
    missed_samples: int
    bad_readings: int
    tracking_error: ErrorTotals
    model_error: ErrorTotals  # before learning from the sample
    travel: Values
    saturated_samples: Values
    oscillation: int  # 0 is calm, 1-2 detuned, 3-4 on the fallback PID, 5 tripped


class Diagnosis(TypedDict):
    """Any status but `ok`, for an operator."""

    signal: str | None  # the output, input or disturbance that it is about
    evidence: str  # what was seen
    action: str  # what was done to the actuators
    check: str  # what to look at


class ProgramStatus(TypedDict):
    state: str  # running, paused, waiting (for the plant, or to be in control of it) or finished
    segment: int  # the one under way, from 0
    segments: int
    elapsed: float  # on the program's clock, which stands while it is paused or waits
    duration: float
    progress: float  # 0 to 1


class Report(TypedDict):
    mode: str
    status: str
    alarm: str | None
    reason: str | None
    diagnosis: Diagnosis | None
    enabled: bool  # as the last step said
    lost: list[str]  # the sensors and actuators that the loop is doing without
    frozen: bool
    y: Values
    setpoint: Values
    predicted: Values
    u: Values
    manual: Values
    samples: int
    commissioning: Commissioning
    program: ProgramStatus | None
    model: ModelStatus
    indices: Indices


class StepResponses(TypedDict):
    time: list[float]
    values: list[list[Values]]  # [output][driver][time], for a unit step


class PredictionError(TypedDict):
    time: list[float]  # how far ahead
    values: list[Values]  # [output][time], RMS


class Learned(TypedDict):
    """About the present operating point. Tables are [output][driver]."""

    kind: str
    outputs: list[str]
    drivers: list[str]  # the inputs, then the disturbances
    sample_time: float  # of the model
    settling_time: float
    age: float  # since the plant last showed itself in the data that the model was fitted to
    gains: list[Values]  # None for an integrator, and where the data do not show it yet
    gain_errors: list[Values]  # one standard deviation; None for a model from elsewhere
    time_constants: list[Values]
    dead_times: list[Values]
    slew_rates: Values  # a second, for each input; None unless it was seen to be limited
    step_responses: StepResponses
    prediction_error: PredictionError
