"""A co-simulation FMU (FMI 2 or 3) as a plant. The loop's signals name the FMU's variables."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from kernloop_plants.external import Advance, Array, initial_inputs

try:
    import fmpy
    from fmpy.simulation import instantiate_fmu
except ModuleNotFoundError as error:
    raise ImportError(f"{error}: install kernloop with its [fmu] extra") from error


@contextmanager
def load_fmu(path: Path, config: dict) -> Iterator[Advance]:
    """The FMU at time 0, as advance(u, dt). It runs the native code that the file holds."""
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory())
        with _naming(path):
            description = fmpy.read_model_description(path, validate=False)
            is_fmi2 = description.fmiVersion == "2.0"
            if description.coSimulation is None or description.fmiVersion == "1.0":
                raise ValueError("export it for co-simulation, with FMI 2 or 3")
            inputs = _references(description, config["inputs"], only_inputs=True)
            readings = _references(description, config["outputs"] + config["disturbances"])
            fmpy.extract(path, folder)
            fmu = instantiate_fmu(folder, description, "CoSimulation")
            cleanup.callback(fmu.freeInstance)
            read, write = (
                (fmu.getReal, fmu.setReal) if is_fmi2 else (fmu.getFloat64, fmu.setFloat64)
            )
            if is_fmi2:
                fmu.setupExperiment()
            fmu.enterInitializationMode()
            write(inputs, initial_inputs(config).tolist())
            fmu.exitInitializationMode()
        now = 0.0

        def advance(u: Array, dt: float) -> ArrayLike:
            nonlocal now
            with _naming(path):
                if dt:
                    write(inputs, u.tolist())
                    outcome = fmu.doStep(now, dt)
                    now += dt
                    if not is_fmi2 and outcome[1]:
                        raise ValueError(f"the model ended its simulation at {now} s")
                return read(readings)

        yield advance
        fmu.terminate()


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # FMPy raises plain Exception
        raise ValueError(f"{path}: {error}") from error


def _references(description: Any, signals: list[dict], only_inputs: bool = False) -> list[int]:
    variables = {
        variable.name: variable.valueReference
        for variable in description.modelVariables
        if variable.type in ("Real", "Float64")
        and not variable.dimensions
        and (variable.causality == "input" or not only_inputs)
    }
    for signal in signals:
        if signal["name"] not in variables:
            kind = "input" if only_inputs else "variable"
            raise ValueError(f"no real {kind} is named {signal['name']!r}; it has {[*variables]}")
    return [variables[signal["name"]] for signal in signals]
