"""Routes for an operator's commands. Each is on disk before it answers with the loop's state."""

from typing import Any

from pydantic import Field, StrictBool

from kernloop.api.loops import configuring
from kernloop.api.routing import BODY_PROBLEMS, Name, TheEngine, loop_router, problems
from kernloop.api.views import LoopView
from kernloop.config import MAX_CHANNELS, Controller, Settings, Value
from kernloop.control.views import Commissioning
from kernloop.engine.handle import Engine
from kernloop.names import ModeName

router = loop_router("commands")

WITH_BODY: dict[str, Any] = {"response_model": LoopView, "responses": BODY_PROBLEMS}
WITHOUT_BODY: dict[str, Any] = {"response_model": LoopView, "responses": problems(409)}


class Values(Settings):
    values: list[Value] = Field(min_length=1, max_length=MAX_CHANNELS, strict=True)


class NewMode(Settings):
    mode: ModeName


class NewSpeed(Settings):
    speed: float = Controller.model_fields["speed"]  # type: ignore[assignment]


class Frozen(Settings):
    frozen: StrictBool


def command(engine: Engine, name: str, method: str, *arguments: Any) -> dict[str, Any]:
    engine.command(name, method, *arguments)
    return engine.report(name)


@router.put("/setpoint", **WITH_BODY)
def set_setpoint(name: Name, body: Values, engine: TheEngine) -> Any:
    """One value for each output. Refused while the plant's steps carry `r`."""
    return command(engine, name, "set_setpoint", body.values)


@router.put("/mode", **WITH_BODY)
def set_mode(name: Name, body: NewMode, engine: TheEngine) -> Any:
    """Change mode without a bump. A loop with no model starts its plant test in `auto`."""
    return command(engine, name, "set_mode", body.mode)


@router.put("/manual", **WITH_BODY)
def set_manual(name: Name, body: Values, engine: TheEngine) -> Any:
    """Where each input goes in `manual`, within its limits and rate."""
    return command(engine, name, "set_manual", body.values)


@router.put("/speed", **WITH_BODY)
def set_speed(name: Name, body: NewSpeed, engine: TheEngine) -> Any:
    """Change `controller.speed`, and nothing else of the configuration."""
    with configuring:
        config = engine.config(name)
        controller = config.controller.model_copy(update={"speed": body.speed})
        engine.put(name, config.model_copy(update={"controller": controller}))
        return engine.report(name)


@router.put("/frozen", **WITH_BODY)
def set_frozen(name: Name, body: Frozen, engine: TheEngine) -> Any:
    """Stop or resume learning. Control goes on."""
    return command(engine, name, "freeze", body.frozen)


@router.post("/rollback", **WITHOUT_BODY)
def roll_back(name: Name, engine: TheEngine) -> Any:
    """Go back to the model before this one."""
    return command(engine, name, "rollback")


@router.post("/acknowledge", **WITHOUT_BODY)
def acknowledge(name: Name, engine: TheEngine) -> Any:
    """Clear a latched alarm."""
    return command(engine, name, "acknowledge")


@router.post("/commissioning", **WITHOUT_BODY)
def start_commissioning(name: Name, engine: TheEngine) -> Any:
    """Run the plant test again. It moves the inputs."""
    return command(engine, name, "commission")


@router.delete("/commissioning", **WITHOUT_BODY)
def abort_commissioning(name: Name, engine: TheEngine) -> Any:
    """Stop the plant test."""
    return command(engine, name, "abort_commissioning")


@router.get("/commissioning", response_model=Commissioning)
def get_commissioning(name: Name, engine: TheEngine) -> Any:
    """The plant test's progress."""
    return engine.report(name)["commissioning"]
