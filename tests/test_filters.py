import numpy as np
import pytest
from scipy import signal

from kernloop.runtime.filters import correlate, lfilter


@pytest.mark.parametrize("shape", [(1,), (2,), (50,), (50, 3)])
def test_the_filter_agrees_with_scipy(shape):
    x, b, a = np.random.default_rng(0).normal(size=shape), [0, 0.3, 0.1], np.r_[1, -1.2, 0.4]
    assert lfilter(b, a, x) == pytest.approx(signal.lfilter(b, a, x, axis=0), abs=1e-12)


def test_the_correlation_agrees_with_scipy():
    x, y = np.split(np.random.default_rng(0).normal(size=99), [50])
    assert correlate(x, y) == pytest.approx(signal.correlate(x, y)[len(y) - 1 :], abs=1e-12)
