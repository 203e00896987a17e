"""Example 1 of the MFRA paper, and its selection beside brute force (docs/model-methods.md)."""

import math
import sys

import numpy as np

from kernloop.models.mfra import build_network, gaussian_basis, select

WIDTH, NOISE, SEEDS = 2.0, 0.1, range(20)


def experiment(seed, samples=2000):
    """The regressors, the outputs that follow them, and the noise in those outputs."""
    rng = np.random.default_rng(seed)
    u, e = rng.uniform(-0.5, 0.5, samples + 2), rng.normal(0, NOISE, (samples + 2, 2))
    y1, y2 = [0.0, 0.0], [0.0, 0.0]
    for k in range(2, samples + 2):
        a = 0.5 * y1[k - 1] + u[k - 1] + 0.4 * math.tanh(u[k - 2])
        b = 0.3 * y2[k - 1] + 0.1 * y2[k - 2] * y1[k - 1]
        y1.append(a + 0.1 * math.sin(math.pi * y1[k - 2]) * y2[k - 1] + e[k, 0])
        y2.append(b + 0.4 * math.exp(-(u[k - 1] ** 2)) * y1[k - 2] + e[k, 1])
    y = np.column_stack([y1, y2])
    return np.column_stack([y[1:-1], y[:-2], u[1:-1], u[:-2]]), y[2:], e[2:]


def brute_force(basis, targets, count):
    """Refit by least squares with every candidate in turn, and keep the best."""
    chosen = []

    def cost(j):
        columns = basis[[*chosen, j]].T
        return np.sum((targets - columns @ np.linalg.lstsq(columns, targets)[0]) ** 2)

    for _ in range(count):
        chosen.append(min((j for j in range(len(basis)) if j not in chosen), key=cost))
    return chosen


def held_out_mse(seed, **options):
    """On a second run, with that run's noise floor and the network."""
    network = build_network(*experiment(seed)[:2], **options)
    x, y, noise = experiment(seed + 1000)
    return np.mean((y - network.predict(x)) ** 2, axis=0), np.mean(noise**2, axis=0), network


def main():
    print(
        "| Centres | Median test MSE, y1 | y2 | Worst over its run's noise |\n" + "| --- " * 4 + "|"
    )
    worst = {}
    for count in (10, 20, 30, 40, 50, 60, None):
        options = {"width": WIDTH, "counts": range(count, count + 1)} if count else {}
        errors, floors, networks = zip(*(held_out_mse(s, **options) for s in SEEDS), strict=True)
        worst[count] = np.max(np.divide(errors, floors))
        label = (
            count or f"chosen, with the width: {np.median([len(n.centres) for n in networks]):g}"
        )
        y1, y2 = np.median(errors, axis=0)
        print(f"| {label} | {y1:.4f} | {y2:.4f} | {worst[count]:.3f} |")
    same = True
    for samples, count in ((2000, 10), (300, 30)):
        x, y, _ = experiment(0, samples)
        basis = gaussian_basis(x, x, WIDTH)
        chosen, shares = select(basis, y, count, symmetric=True)
        same &= (agrees := chosen.tolist() == brute_force(basis, y, count))
        print(f"\n{samples} points, {count} centres: the same as brute force: {agrees}")
        print("Contributions:", " ".join(f"{share:.2%}" for share in shares[:10]))
    return int(not (same and worst[20] <= 1.05))


if __name__ == "__main__":
    sys.exit(main())
