import numpy as np
import pytest
from sklearn.decomposition import KernelPCA as Reference
from sklearn.metrics import pairwise_kernels
from sklearn.preprocessing import KernelCenterer

from kernloop.models.adaptive_pca import (
    LANDMARKS,
    SAMPLES_PER_REFRESH,
    admit,
    make_adaptive_pca,
    project,
)
from kernloop.models.kernel_pca import KERNELS, KernelPCA

WIDTH = 1.5


def settings(kernel):
    return kernel.replace("polynomial", "poly"), 0.5 / WIDTH**2 if kernel == "rbf" else 1.0


def points(rows, seed=0):
    return np.random.default_rng(seed).uniform(-0.6, 0.6, (rows, 3))


def spectrum(kernel, x):
    name, gamma = settings(kernel)
    gram = pairwise_kernels(x, metric=name, filter_params=True, gamma=gamma)
    return np.linalg.eigvalsh(KernelCenterer().fit_transform(gram))[::-1]


def needed(values, share):
    positive = values[values > 0]
    return np.searchsorted(np.cumsum(positive), share * positive.sum()) + 1


def assert_same_scores(ours, kernel, x, new):
    name, gamma = settings(kernel)
    reference = Reference(ours.shape[1], kernel=name, gamma=gamma, eigen_solver="dense")
    theirs = reference.fit(x).transform(new)
    assert ours * np.sign((ours * theirs).sum(axis=0)) == pytest.approx(theirs, abs=1e-6)


@pytest.mark.parametrize("rows", [30, 417, 448])
@pytest.mark.parametrize("kernel", KERNELS)
def test_scores_of_new_points_equal_scikit_learns(kernel, rows):
    x, new = points(rows), points(20, seed=1)
    assert_same_scores(KernelPCA.fit(x, kernel, WIDTH).transform(new), kernel, x, new)


@pytest.mark.parametrize("share", [0.5, 0.99, 0.9999])
@pytest.mark.parametrize("rows", [30, 401])
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_fewest_components_that_hold_the_share_are_kept(kernel, rows, share):
    values = spectrum(kernel, points(rows))
    kept = KernelPCA.fit(points(rows), kernel, WIDTH, share).eigenvalues
    assert kept == pytest.approx(values[: needed(values, share)], rel=1e-6)


def test_the_equal_eigenvalues_of_a_symmetric_grid_are_all_found():
    grid = np.stack(np.meshgrid(*[np.linspace(-2, 2, 7)] * 3), axis=-1).reshape(-1, 3)
    values = spectrum("rbf", grid)
    assert KernelPCA.fit(grid, "rbf", WIDTH).eigenvalues == pytest.approx(
        values[: needed(values, 0.99)]
    )


def test_points_that_need_most_of_the_spectrum_get_it():
    far_apart = 50 * points(250)
    values = spectrum("rbf", far_apart)
    assert len(KernelPCA.fit(far_apart, "rbf", WIDTH).eigenvalues) == needed(values, 0.99)


def test_the_cap_limits_the_components():
    assert KernelPCA.fit(points(300), max_components=2).mixing.shape == (2, 300)


def test_rbf_scores_do_not_depend_on_the_origin():
    near, far = (KernelPCA.fit(points(30) + at).transform(points(5, 1) + at) for at in (0, 1e7))
    assert far == pytest.approx(near, abs=1e-6)


@pytest.mark.parametrize("rows", [1, 3, 300])
@pytest.mark.parametrize("kernel", KERNELS)
def test_identical_points_have_no_components(kernel, rows):
    assert KernelPCA.fit(np.full((rows, 3), 0.45), kernel).transform(points(4)).shape == (4, 0)


@pytest.mark.parametrize("kernel", KERNELS)
def test_two_clusters_of_repeats_have_at_most_one_component(kernel):
    x = np.repeat([[0.4, 0.4, 0.4], [-0.2, 0.1, 0.3]], 150, axis=0)
    assert KernelPCA.fit(x, kernel, WIDTH).eigenvalues == pytest.approx(spectrum(kernel, x)[:1])


@pytest.mark.parametrize(
    "arguments", [([[np.nan]],), ([1.0, 2.0],), ([[1.0]], "cosine"), ([[1.0]], "rbf", 0.0)]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ValueError, match="kernel"):
        KernelPCA.fit(*arguments)


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_adaptive_analysis_equals_scikit_learns_on_its_landmarks(kernel):
    pca, new = make_adaptive_pca(kernel, WIDTH, 3), points(10, seed=1)
    for z in points(500):
        admit(pca, z)
    scores = np.zeros((len(new), LANDMARKS - 1))
    for z, row in zip(new, scores, strict=True):
        project(pca, z, row)
    assert pca.components == needed(spectrum(kernel, pca.landmarks), 0.99)
    assert_same_scores(scores[:, : pca.components], kernel, pca.landmarks, new)


def test_a_pattern_in_use_outlives_passing_ones_and_refreshes_are_rationed():
    pca, usual, refreshes = make_adaptive_pca("rbf", WIDTH, 3), np.full(3, 2.0), 0
    for z in points(1000):
        refreshes += admit(pca, usual) + admit(pca, z)
    assert any((landmark == usual).all() for landmark in pca.landmarks)
    assert LANDMARKS < refreshes <= LANDMARKS + 2000 / SAMPLES_PER_REFRESH
