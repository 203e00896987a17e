"""Every built-in plant, with its scenario, by name."""

from kernloop_plants.gauntlet import make_scenario
from kernloop_plants.literature import PLANTS
from kernloop_plants.paper import EXPERIMENTS
from kernloop_plants.simulation import Simulation

GAUNTLET = {plant.name: plant for plant in PLANTS}
NAMES = [*EXPERIMENTS, *GAUNTLET]


def start(name: str, seed: int = 0) -> Simulation:
    """One of the paper's experiments, or a plant of the gauntlet, at its first sample."""
    if name in EXPERIMENTS:
        return Simulation(EXPERIMENTS[name].plant, EXPERIMENTS[name].scenario(seed))
    if name in GAUNTLET:
        return Simulation(GAUNTLET[name], make_scenario(GAUNTLET[name], seed))
    raise ValueError(f"unknown plant {name!r}; choose from {', '.join(NAMES)}")
