import tracemalloc

import numpy as np
import pytest

from kernloop.models.mfra import build_network, gaussian_basis, select
from tests.benchmarks.mfra_paper import WIDTH, brute_force, experiment, held_out_mse


@pytest.mark.parametrize("symmetric", [False, True])
def test_mfra_picks_the_same_centres_as_refitting_with_every_candidate(symmetric):
    x, y, _ = experiment(3, 150)
    basis = gaussian_basis(x, x, WIDTH)
    assert select(basis, y, 15, symmetric).chosen.tolist() == brute_force(basis, y, 15)


def test_contributions_add_up_to_what_the_network_explains():
    x, y, _ = experiment(0, 300)
    network = build_network(x, y, WIDTH, range(12, 13))
    explained = 1 - np.sum((y - network.predict(x)) ** 2) / np.sum(y**2)
    assert network.contributions.sum() == pytest.approx(explained, abs=1e-9)


def test_selection_stops_when_the_basis_runs_out_of_rank():
    rng = np.random.default_rng(0)
    basis = rng.normal(size=(40, 3)) @ rng.normal(size=(3, 100))
    assert len(select(basis, rng.normal(size=(100, 2)), 10).chosen) == 3


@pytest.mark.parametrize("options", [{"width": WIDTH, "counts": range(20, 21)}, {}])
def test_the_papers_example_comes_within_five_percent_of_its_noise(options):
    errors, floor, _ = held_out_mse(0, **options)
    assert (errors < 1.05 * floor).all()


def test_a_narrow_feature_gets_a_narrower_width_and_more_centres_than_a_plane():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(-1, 1, (500, 2)), rng.normal(0, 0.05, (500, 1))
    wavy, flat = build_network(x, np.sin(6 * x[:, :1]) + noise), build_network(x, x[:, :1] + noise)
    assert wavy.width < flat.width
    assert len(wavy.centres) > len(flat.centres)


def test_a_long_record_needs_no_square_matrix():
    x = np.random.default_rng(0).uniform(-1, 1, (100_000, 2))
    tracemalloc.start()
    network = build_network(x, np.sin(2 * x), counts=range(1, 30))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert np.abs(network.predict(x[:1000]) - np.sin(2 * x[:1000])).max() < 0.02
