"""The experiments of the KPCA-NN paper. docs/methods.md gives the conventions that are ours."""

from dataclasses import dataclass, replace

import numpy as np

from kernloop_plants.literature import PLANTS
from kernloop_plants.plant import Array, Plant
from kernloop_plants.simulation import Scenario, Simulation

NOISE_SHARE = 0.05  # of the reference's standard deviation
RECORD_SAMPLES = 500

SISO = PLANTS[0]
MIMO = replace(PLANTS[1], u_limits=((-2, 2),) * 2)


@dataclass(frozen=True)
class Experiment:
    plant: Plant
    reference: Array  # r(0) to r(N)
    hidden: int  # units in each network, as published
    excitation: tuple[float, float]  # the range of the offline phase's random inputs
    noisy: bool = False

    def scenario(self, seed: int = 0) -> Scenario:
        """From rest, under the `kpca-nn` law with a nominal gain of one."""
        setpoint = self.reference[1:]
        samples, channels = setpoint.shape
        config = self.plant.config(
            controller={
                "law": "kpca-nn",
                "nominal_gain": np.eye(channels).tolist(),
                "hidden": self.hidden,
            },
            model={"hidden": self.hidden},
            seed=seed,
        )
        bound = self.noisy * np.sqrt(3) * NOISE_SHARE * setpoint.std(axis=0)
        return Scenario(
            config=config,
            x0=np.array(self.plant.x0, float),
            y0=np.zeros(channels),
            setpoint=setpoint,
            load=np.zeros((samples, channels)),
            gain=np.ones(samples),
            noise=bound * np.random.default_rng(seed).uniform(-1, 1, (samples, channels)),
            event=np.ones(samples, int),
            scored_from=0,
        )

    def record(self, seed: int = 0) -> tuple[Array, Array]:
        """The offline phase's open-loop samples, as (u, y). Row k holds y(k) and then u(k)."""
        simulation = Simulation(self.plant, self.scenario(seed))
        shape = RECORD_SAMPLES, self.reference.shape[1]
        u, y = np.random.default_rng([seed, 1]).uniform(*self.excitation, shape), np.zeros(shape)
        for k in range(RECORD_SAMPLES):
            y[k] = simulation.measure()
            simulation.apply(u[k])
        return u, y


_A = np.repeat([0.45, 0.2, 0.45, 0.2], [26, 25, 25, 25])[:, None]
_B = np.repeat([0.45, 0.2, 0.4, 0.3, 0.2], [26, 5, 5, 45, 20])[:, None]
_SINE_AND_STEPS = np.column_stack(
    [np.sin(2 * np.pi * np.arange(201) / 100), np.repeat([0.8, 0.4, 0.8, 0.4], [51, 50, 50, 50])]
)

EXPERIMENTS = {
    "siso-a": Experiment(SISO, _A, 8, (0, 0.8)),
    "siso-b": Experiment(SISO, _B, 23, (0, 0.8)),
    "siso-a-noisy": Experiment(SISO, _A, 8, (0, 0.8), noisy=True),
    "siso-b-noisy": Experiment(SISO, _B, 23, (0, 0.8), noisy=True),
    "mimo": Experiment(MIMO, _SINE_AND_STEPS, 28, (-0.7, 0.7)),
}
