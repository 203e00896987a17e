"""Kernel principal component analysis.

    K_ij = kernel(z_i, z_j),   m = column means of K,   Kc = K - m_i - m_j + mean(K)
    score_j(z) = v_j' (kz - m - mean(kz) + mean(K)) / sqrt(L_j),   kz_i = kernel(z, z_i)

(L_j, v_j) are the leading eigenpairs of Kc. Each v_j sums to zero, so the scores reduce to
mixing kz - centring, with mixing_j = v_j / sqrt(L_j) and centring = mixing m.
"""

from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from kernloop.compiled import kernel
from kernloop.config import KernelName
from kernloop.state import Matrix, Vector

KERNELS: tuple[KernelName, ...] = get_args(KernelName)
RBF, POLYNOMIAL, LINEAR, SIGMOID = range(4)
INERTIA_SHARE = 0.99
NEGLIGIBLE = 1e-10  # of the largest eigenvalue
ROUNDING = 1e-13  # of n max|K|: what centring leaves of a constant matrix

_DENSE_ROWS = 200  # up to here, the whole spectrum is quicker than iterating
_BLOCK = 8
_STRIP_ROWS = 32  # of K at a time, so that temporaries stay in the cache
_RESIDUAL = 1e-7  # of the largest eigenvalue; the eigenvalues' own error is its square


@kernel
def similarity(kind: int, product: Any, half_squares: Any, width: float) -> Any:
    """kernel(a, b) from a'b and (|a|^2 + |b|^2) / 2, for scalars or, as `py_func`, for arrays."""
    if kind == RBF:
        return np.exp((product - half_squares) * (1.0 / width**2))
    if kind == LINEAR:
        return product
    shifted = product + 1.0
    return shifted * shifted * shifted if kind == POLYNOMIAL else np.tanh(shifted)


@kernel
def components_needed(eigenvalues: Vector, inertia: float, floor: float) -> int:
    """The fewest of these descending eigenvalues, all above floor, that add up to inertia."""
    held = 0.0
    for count in range(eigenvalues.size):
        if held >= inertia or eigenvalues[count] <= max(floor, NEGLIGIBLE * eigenvalues[0]):
            return count
        held += eigenvalues[count]
    return eigenvalues.size


@dataclass(frozen=True)
class KernelPCA:
    """A fitted analysis. Landmarks that are all alike give no components."""

    kernel: KernelName
    width: float  # of the rbf kernel: exp(-|a - b|^2 / (2 width^2))
    landmarks: Matrix  # (landmarks, dimensions)
    eigenvalues: Vector  # (components,) descending
    mixing: Matrix  # (components, landmarks)
    centring: Vector  # (components,)

    @classmethod
    def fit(
        cls,
        points: ArrayLike,
        kernel: KernelName = "rbf",
        width: float = 1.0,
        share: float = INERTIA_SHARE,
        max_components: int | None = None,
    ) -> "KernelPCA":
        """Keeps the fewest components that hold `share` of the positive eigenvalues' sum."""
        landmarks = np.array(points, float)
        if landmarks.ndim != 2 or not landmarks.size or not np.isfinite(landmarks).all():
            raise ValueError("kernel PCA needs a matrix of finite values, one point a row")
        if kernel not in KERNELS:
            raise ValueError(f"unknown kernel {kernel!r}; choose from {KERNELS}")
        if not (0 < share <= 1 and width > 0):
            raise ValueError("kernel PCA needs a share in (0, 1] and a width above 0")
        gram = _gram(kernel, width, landmarks, landmarks)
        cap = len(gram) if max_components is None else max_components
        means = gram @ np.full(len(gram), 1 / len(gram))
        values, vectors = _leading_pairs(gram, means, share, cap, definite=kernel != "sigmoid")
        vectors = vectors - vectors.mean(axis=1, keepdims=True)
        largest = vectors[np.arange(len(values)), np.abs(vectors).argmax(axis=1)]
        mixing = vectors * (np.sign(largest) / np.sqrt(values))[:, None]
        return cls(kernel, width, landmarks, values, mixing, mixing @ means)

    def transform(self, points: ArrayLike) -> Matrix:
        """The scores of each row: (rows, components)."""
        rows = np.atleast_2d(np.asarray(points, float))
        return _gram(self.kernel, self.width, rows, self.landmarks) @ self.mixing.T - self.centring


def _gram(name: KernelName, width: float, a: Matrix, b: Matrix) -> Matrix:
    """kernel(a_i, b_j). Where a is b, half is computed and mirrored."""
    kind, symmetric = KERNELS.index(name), a is b
    if kind == RBF:  # only distances matter, and far from the origin the products lose them
        a, b = a - b[0], b - b[0]
    half_a, half_b = 0.5 * (a * a).sum(axis=1), 0.5 * (b * b).sum(axis=1)
    gram, of_arrays = np.empty((len(a), len(b))), similarity.py_func  # type: ignore[attr-defined]
    for start in range(0, len(a), _STRIP_ROWS):
        rows = slice(start, start + _STRIP_ROWS)
        columns = slice(start if symmetric else 0, None)
        half_squares = half_a[rows, None] + half_b[columns] if kind == RBF else 0.0
        gram[rows, columns] = strip = of_arrays(kind, a[rows] @ b[columns].T, half_squares, width)
        if symmetric:
            gram[columns, rows] = strip.T
    return gram


def _leading_pairs(
    gram: Matrix, means: Vector, share: float, cap: int, definite: bool
) -> tuple[Vector, Matrix]:
    """The eigenvalues of Kc that the inertia rule keeps, and their vectors as rows.

    Block Lanczos, grown until those pairs have converged. The positive eigenvalues add up to the
    trace plus the size of the negative ones, so the rest of the spectrum is never needed.
    """
    n = len(gram)
    trace, floor = np.trace(gram) - means.sum(), ROUNDING * n * np.abs(gram.diagonal()).max()

    def kept(values: Vector) -> tuple[int, float]:
        inertia = trace - values[values < 0].sum()
        count = components_needed.py_func(values, share * inertia, floor)  # type: ignore[attr-defined]
        return min(count, cap), inertia

    basis, images, small = np.empty((0, n)), np.empty((0, n)), np.empty((0, 0))
    block, last_inertia = np.random.default_rng(0).normal(size=(_BLOCK, n)), np.inf
    while n > _DENSE_ROWS and len(basis) < n // 5:
        for _ in range(2):  # twice is enough to stay orthogonal
            block = block - (block @ basis.T) @ basis
            block = block - block.mean(axis=1, keepdims=True)
            block = scipy.linalg.qr(block.T, mode="economic", check_finite=False)[0].T
        image = block @ gram
        image -= image.mean(axis=1, keepdims=True)
        basis, images, block = np.vstack([basis, block]), np.vstack([images, image]), image
        small = np.pad(small, (0, _BLOCK))
        small[-_BLOCK:] = image @ basis.T  # eigh reads the lower triangle
        values, rotation = np.linalg.eigh(small)
        values, rotation = values[::-1], rotation.T[::-1]
        count, inertia = kept(values)
        settled, last_inertia = definite or inertia - last_inertia < 1e-5 * inertia, inertia
        if settled and count <= len(values) - _BLOCK:
            vectors = rotation[:count] @ basis
            residual = rotation[:count] @ images - values[:count, None] * vectors
            if (np.linalg.norm(residual, axis=1) <= _RESIDUAL * values[0]).all():
                return values[:count].copy(), vectors
    values, vectors = np.linalg.eigh(gram - means - means[:, None] + means.mean())
    count, _ = kept(values[::-1])
    return values[::-1][:count].copy(), vectors.T[::-1][:count]
