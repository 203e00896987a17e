"""MFRA, the free run and `kernloop identify`. The peers come with the `bench` extra."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.linear_model import orthogonal_mp
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares

from kernloop.identification.plant_model import PlantModel
from kernloop.models.mfra import gaussian_basis, select
from tests.benchmarks.mfra_paper import WIDTH, experiment
from tests.benchmarks.timing import Row, interleaved


def record(rows):
    """A second-order plant with dead time, between a valve and a sensor that are both nonlinear."""
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(-1, 1, rows), rng.integers(2, 20, rows))[:rows]
    y = np.tanh(lfilter([0, 0, 0, 0.06], np.poly([0.8, 0.7]), u + 0.3 * u**2))
    return u[:, None], (y + rng.normal(0, 0.01, rows))[:, None]


def selection(quick):
    x, y, _ = experiment(0, 500 if quick else 2000)
    basis = gaussian_basis(x, x, WIDTH)
    unit_columns = np.asfortranarray(basis / np.linalg.norm(basis, axis=0))
    for count in (20,) if quick else (20, 60):
        frols = FROLS(ylag=1, xlag=1, basis_function=Polynomial(1))
        frols.max_lag = 0  # the matrix already holds only whole rows
        ours, omp, theirs = map(
            np.median,
            interleaved(
                lambda n=count: select(basis, y, n, symmetric=True),
                lambda n=count: orthogonal_mp(unit_columns, y, n_nonzero_coefs=n),
                lambda n=count, f=frols: [
                    f.error_reduction_ratio(basis, y[:, [i]], n) for i in (0, 1)
                ],
                rounds=1 if quick else 5,
            ),
        )
        what = f"MFRA, {count} of {len(x)} centres, two outputs"
        yield Row(what, ours, "sysidentpy FROLS, once for each output", theirs, 1 / 20)
        yield Row(what, ours, "scikit-learn orthogonal_mp", omp, 1 / 2)


def free_run(quick):
    u, y = record(20_000 if quick else 100_000)
    peer = FROLS(
        ylag=2,
        xlag=4,
        n_terms=15,
        order_selection=False,
        basis_function=Polynomial(2),
        estimator=LeastSquares(),
    ).fit(X=u[:1000], y=y[:1000])
    for kind in ("rational",) if quick else ("rational", "kpca", "mlp", "rbf", "linear"):
        model = PlantModel.fit(u[:1000], y[:1000], kind)
        ours, theirs = interleaved(
            lambda m=model: m.simulate(u, y[:50]),
            lambda: peer.predict(X=u, y=y[:4]),
            rounds=1 if quick else 5,
        )
        what = f"Free run, `{kind}`, {len(u):,} rows"
        yield Row(what, np.median(ours), "sysidentpy, 15 terms", np.median(theirs), 1 / 10)


def command(rows, folder):
    """The wall time and peak memory of the whole command, on a CSV with timestamps."""
    u, y = record(rows)
    times = pd.date_range("2025-01-01", periods=rows, freq="s")
    pd.DataFrame({"time": times, "u": u[:, 0], "y": y[:, 0]}).to_csv(
        folder / "log.csv", index=False
    )
    words = [sys.executable, "-m", "kernloop", "identify", "log.csv", "--inputs=u", "--outputs=y"]
    start = time.perf_counter()
    with subprocess.Popen(
        words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(words)} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def run(quick: bool) -> Iterable[Row]:
    yield from selection(quick)
    yield from free_run(quick)
    with tempfile.TemporaryDirectory() as folder:
        command(1000, Path(folder))  # fills the cache
        yield Row("`kernloop identify`, 1,000 rows", command(1000, Path(folder))[0], limit=20)
        if not quick:
            seconds, megabytes = command(1_000_000, Path(folder))
            yield Row("`kernloop identify`, a million rows", seconds, limit=120)
            yield Row(
                "`kernloop identify`, a million rows, memory", megabytes, limit=1000, unit="MB"
            )
