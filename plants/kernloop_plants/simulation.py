"""A plant living through a scenario, one sample at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kernloop_plants.plant import Array, Plant, actuate, measure


@dataclass(frozen=True)
class Scenario:
    """What happens during a run. The arrays have one row a sample."""

    config: dict  # all that the controller is told
    x0: Array
    y0: Array
    setpoint: Array  # row k is what the outputs should be at sample k + 1
    load: Array  # added to the inputs
    gain: Array  # of the actuators
    noise: Array
    event: np.ndarray  # the latest event, as an index into the gauntlet's EVENTS
    scored_from: int


class Simulation:
    """Each sample: `measure`, ask the controller about `setpoints`, then `apply` its answer.

    Past the scenario's last sample, its schedule repeats.
    """

    def __init__(self, plant: Plant, scenario: Scenario) -> None:
        self.plant, self.scenario = plant, scenario
        self.config, self.samples = scenario.config, len(scenario.setpoint)
        self.k = 0
        self.y = scenario.y0.copy()  # the true outputs, which `apply` overwrites
        self._x = scenario.x0.copy()
        self._u0 = np.array(plant.u0, float)
        self._low, self._high = np.array(plant.u_limits, float).T

    def measure(self) -> Array:
        """What the sensors read now."""
        return measure(self.y, self.scenario.noise[self.k % self.samples], self.plant.quantum)

    def setpoints(self, rows: int = 1) -> Array:
        """What the outputs should be at the next sample, and at those after: (rows, outputs)."""
        return self.scenario.setpoint.take(range(self.k, self.k + rows), axis=0, mode="wrap")

    def apply(self, u: ArrayLike) -> None:
        """Hold u for one sample."""
        row, command = self.k % self.samples, np.array(u, float).reshape(self._u0.shape)
        gain, load = self.scenario.gain[row], self.scenario.load[row]
        felt = actuate(command, self._u0, gain, load, self._low, self._high)
        self.plant.advance(self._x, felt, self.k, self.y)
        self.k += 1


def simulate(plant: Plant, scenario: Scenario, step: Callable) -> tuple[Array, Array]:
    """Close the loop through step(y, r) -> u. Returns the true outputs and the commands."""
    simulation = Simulation(plant, scenario)
    ys, us = np.zeros_like(scenario.setpoint), np.zeros_like(scenario.load)
    for k, r in enumerate(scenario.setpoint):
        ys[k] = simulation.y
        us[k] = step(simulation.measure(), r.copy())
        simulation.apply(us[k])
    return ys, us
