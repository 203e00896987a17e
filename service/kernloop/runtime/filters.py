"""Two functions of scipy.signal, whose import would cost the daemon 50 MB and half a second."""

import numpy as np
from numpy.typing import NDArray
from scipy.fft import irfft, next_fast_len, rfft
from scipy.linalg.lapack import dtbtrs

Array = NDArray[np.float64]


def lfilter(b: Array | list[float], a: Array, x: Array) -> Array:
    """y of a(q^-1) y = b(q^-1) x, from rest, down each column of x. It is a banded solve."""
    forcing = np.apply_along_axis(lambda column: np.convolve(b, column), 0, x)[: len(x)]
    return dtbtrs(np.tile(a, (len(x), 1)).T, forcing, uplo="L")[0]


def correlate(x: Array, y: Array) -> Array:
    """The sum over n of x[n + lag] y[n], for each lag from 0 to len(x) - 1."""
    size = next_fast_len(len(x) + len(y), real=True)
    return irfft(rfft(x, size) * rfft(y, size).conj(), size)[: len(x)]
