"""The demo's comparison with the best PID, and its plot."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kernloop_plants import catalogue, gauntlet, pid
from kernloop_plants.plant import Array

SETPOINT_STYLE: dict = {"color": "black", "linewidth": 0.8, "linestyle": "--"}


class Comparison(NamedTuple):
    name: str
    hours: Array
    setpoint: Array
    learning_hours: float  # not scored
    runs: dict[str, tuple[Array, Array]]  # each controller's outputs and inputs
    ratio: float


def read_record(path: Path) -> tuple[Array, Array, Array]:
    """A record of `kernloop-plant --out`, as u(k), y(k + 1) and r(k + 1)."""
    table = np.loadtxt(path, str, delimiter=",")
    u, y, r = (np.char.startswith(table[0], kind) for kind in ("u:", "next_y:", "r:"))
    return table[1:, u].astype(float), table[1:, y].astype(float), table[1:, r].astype(float)


def against_pid(name: str, record: Path) -> Comparison:
    simulation = catalogue.start(name)
    plant, scenario = simulation.plant, simulation.scenario
    u, next_y, r = read_record(record)
    runs = {
        "best PID in hindsight": pid.run(plant, scenario, pid.TUNINGS[name]),
        "kernloop": (np.vstack([scenario.y0, next_y[:-1]]), u),
    }
    theirs, ours = (gauntlet.cost(plant, scenario, *run) for run in runs.values())
    hours = np.arange(len(r)) * plant.sample_time / 3600
    setpoint = np.vstack([r[0], r[:-1]])
    return Comparison(name, hours, setpoint, hours[scenario.scored_from], runs, ours / theirs)


def save_plot(path: Path, paper_records: dict[str, Path], comparison: Comparison) -> None:
    figure = Figure(figsize=(12, 9), layout="constrained")
    columns = len(paper_records)
    axes = figure.subplot_mosaic(
        [[*paper_records], ["output"] * columns, ["input"] * columns], height_ratios=[2, 3, 1.5]
    )
    for name, record in paper_records.items():
        _, y, r = read_record(record)
        axes[name].plot(y, label=[f"y{i + 1}" for i in range(y.shape[1])])
        axes[name].plot(r, label=["setpoint"] + ["_"] * (r.shape[1] - 1), **SETPOINT_STYLE)
        axes[name].set(title=f"{name}, kpca-nn law", xlabel="sample")
        _add_legend(axes[name])
    _draw_comparison(axes["output"], axes["input"], comparison)
    figure.savefig(path, dpi=110)


def _draw_comparison(output: Axes, actuator: Axes, c: Comparison) -> None:
    for (label, (y, u)), colour in zip(c.runs.items(), ("tab:orange", "tab:blue"), strict=True):
        output.plot(c.hours, y, color=colour, linewidth=1.2, label=label)
        actuator.plot(c.hours, u, color=colour, linewidth=0.9, drawstyle="steps-post")
    output.plot(c.hours, c.setpoint, label="setpoint", **SETPOINT_STYLE)
    for axes in (output, actuator):
        axes.axvspan(0, c.learning_hours, color="0.92", label="plant test and learning: not scored")
        axes.set_xlim(0, c.hours[-1])
    output.set(title=f"{c.name}, default law: {c.ratio:.2f} of the PID's cost", ylabel="output")
    _add_legend(output)
    actuator.set(xlabel="hours", ylabel="input")


def _add_legend(axes: Axes) -> None:
    """In a strip of its own, so that it hides no data."""
    low, high = axes.get_ylim()
    axes.set_ylim(low - 0.15 * (high - low), high)
    axes.legend(loc="lower center", ncols=4, frameon=False)
