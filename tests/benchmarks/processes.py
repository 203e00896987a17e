"""Score `identify` and `warm_start` on standard PID test processes (docs/identification.md)."""

import argparse

import numpy as np

from kernloop.identification.plant_model import PlantModel
from tests.identification.processes import EXPERIMENTS, PROCESSES, error_of, log_of, warm_started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    first_seed = len(PROCESSES) * parser.parse_args().seed
    print("| Experiment | `identify`, median | worst | `warm_start`, median | worst |")
    print("| --- " * 5 + "|")
    for experiment in EXPERIMENTS:
        errors = [
            [error_of(route(*log), process, experiment) for route in (PlantModel.fit, warm_started)]
            for seed, process in enumerate(PROCESSES.values(), first_seed)
            for log in [log_of(process, experiment, seed)]
        ]
        cells = np.quantile(errors, [0.5, 1], axis=0).T.ravel()
        print(f"| {experiment} |", *(f"{cell:.2%} |" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
