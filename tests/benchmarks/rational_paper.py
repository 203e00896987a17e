"""The rational-model paper's example, on a reconstruction of its plant (docs/model-methods.md)."""

import sys
from functools import partial

import numpy as np

from kernloop.identification.record import Record
from kernloop.identification.simulation_error import Limits, at_rest, minimise
from kernloop.models import rational_fit
from kernloop.models.rational import Term
from kernloop.models.rational_equation import equation
from kernloop.models.rational_fit import detect_ratio, fit_ratio, ratio_model

SAMPLES, SEEDS, VARIANCE = 2000, range(20), 0.1
Y1, Y2, U1, U2 = range(4)
LAGS = [(signal, 0) for signal in (Y1, Y2, U1, U2)]
TRUE = {
    Term(0, False, (Y1,)): 0.5,
    Term(0, False, (Y2, Y2, Y2)): 0.8,
    Term(0, False, (U1,)): 1.0,
    Term(0, True, (Y1, Y1)): 1.0,
    Term(0, True, (Y2, Y2)): 1.0,
    Term(1, False, (Y2,)): 0.2,
    Term(1, False, (Y1, Y1)): -0.5,
    Term(1, False, (U2,)): 1.0,
    Term(1, True, (Y2, Y2)): 1.0,
    Term(1, True, (Y1, Y1)): 1.0,
}
FALSE = [
    term
    for i, j in ((0, 1), (1, 0))
    for term in (
        Term(i, False, (j,)),
        Term(i, False, (U1 + j,)),
        Term(i, True, (Y1, Y2)),
        Term(i, True, (U1, U2)),
        Term(i, True, (i, U1 + i)),
    )
]
INPUTS = ("sine-sine", "sine-square", "square-square", "random")
PUBLISHED = {"clean": (2.351e-6, 0.0003, 0.0015), "noisy": (5.342e-6, 0.0032, 0.0058)}


def experiment(inputs, seed=0, noise=0.0, sensor_noise=0.0):
    """u and y. `noise` enters the plant, `sensor_noise` only its readings; both are variances."""
    rng = np.random.default_rng(seed)
    t = np.arange(SAMPLES)[:, None] + [0, 25]
    waves = {"sine": 2 * np.sin(2 * np.pi * t / 100), "square": np.where(t % 100 < 50, 2.0, -2.0)}
    if inputs == "random":
        u = rng.uniform(-2, 2, (SAMPLES, 2))
    else:
        u = np.column_stack([waves[name][:, i] for i, name in enumerate(inputs.split("-"))])
    e = rng.uniform(-(3**0.5), 3**0.5, (SAMPLES, 2))
    y1 = y2 = 0.0
    rows = [(y1, y2)]
    for (u1, u2), (e1, e2) in zip(u[:-1].tolist(), (e[1:] * noise**0.5).tolist(), strict=True):
        b = 1 + y1**2 + y2**2
        y1, y2 = (0.5 * y1 + 0.8 * y2**3 + u1) / b + e1, (0.2 * y2 - 0.5 * y1**2 + u2) / b + e2
        rows.append((y1, y2))
    return u, np.array(rows) + e * sensor_noise**0.5


def one_step(u, y, estimator=rational_fit.levenberg_marquardt):
    return fit_ratio(np.hstack([y, u])[:-1], y[1:], list(TRUE), estimator)


def simulation_error(u, y):
    start = one_step(u, y)
    model = ratio_model(start, LAGS, outputs=2, inputs=2)
    windows = [Record(y, u).window(slice(None), 0, len(y), Limits.none(2))]
    fit = minimise(at_rest(model, windows), windows, 100, free=slice(model.first_weight, None))
    return dict(zip(start, fit.model.theta[model.first_weight :], strict=True))


def knocked_out(u, y):
    return detect_ratio(np.hstack([y, u])[:-1], y[1:], [*TRUE, *FALSE])


def parameter_mse(weights):
    return np.mean([(weights[term] - value) ** 2 for term, value in TRUE.items()])


def median_mse(method, inputs, **noises):
    seeds = SEEDS if noises else [0]
    return np.median([parameter_mse(method(*experiment(inputs, seed, **noises))) for seed in seeds])


def exact_structures(inputs):
    found = [knocked_out(*experiment(inputs, seed, VARIANCE)) for seed in SEEDS]
    return sum(weights.keys() == TRUE.keys() for weights in found)


METHODS = {
    "gradient rule": partial(one_step, estimator=rational_fit.gradient_rule),
    "least squares": partial(one_step, estimator=rational_fit.least_squares),
    "Levenberg-Marquardt": one_step,
    "recursive": partial(one_step, estimator=rational_fit.recursive),
    "simulation error": simulation_error,
}
CASES = {
    "clean": ({}, list(METHODS)),
    "noisy": ({"noise": VARIANCE}, list(METHODS)[:4]),
    "sensor noise": ({"sensor_noise": VARIANCE}, ["Levenberg-Marquardt", "simulation error"]),
}


def main():
    print(f"| Parameter MSE | {' | '.join(INPUTS)} |\n" + "| --- " * 5 + "|")
    table = {}
    for case, (noises, methods) in CASES.items():
        if case in PUBLISHED:
            print(f"| {case}, published | {' | '.join(f'{v:.1e}' for v in PUBLISHED[case])} | |")
        for name in methods:
            table[case, name] = [median_mse(METHODS[name], inputs, **noises) for inputs in INPUTS]
            print(f"| {case}, {name} | {' | '.join(f'{v:.1e}' for v in table[case, name])} |")
    exact = [exact_structures(inputs) for inputs in INPUTS]
    print(f"| noisy, the true 10 of 20 terms kept | {' | '.join(f'{n} of 20' for n in exact)} |")
    model = ratio_model(knocked_out(*experiment("random")), LAGS, outputs=2, inputs=2)
    print(
        "\nFound from 20 candidates, without noise:",
        equation(model, ["y1", "y2", "u1", "u2"]),
        sep="\n",
    )
    clean, noisy = (max(table[case, "Levenberg-Marquardt"]) for case in ("clean", "noisy"))
    return int(not (clean < 1e-12 and noisy <= 3e-3 and exact[-1] >= 19))


if __name__ == "__main__":
    sys.exit(main())
