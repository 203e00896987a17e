"""The paced loop that plants and bridges share."""

import math
import time
from collections.abc import Callable, Iterator


class Pacer:
    """Yields the sample number k at start + k * period, so that lateness never adds up.

    Work that runs into the next sample's time is an overrun. A sample more than half a period
    late is missed, never caught up in a burst: k jumps, and the daemon sees the gap.
    A period of 0 runs in lock step, as fast as the work goes.
    """

    def __init__(
        self,
        period: float,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        if not 0 <= period < math.inf:
            raise ValueError(f"the period must be finite and not negative, not {period}")
        self.period = period
        self.overruns = 0
        self.missed = 0
        self._clock = clock
        self._sleep = sleep

    def __iter__(self) -> Iterator[int]:
        start, k = self._clock(), 0
        while True:
            yield k
            k = self._wait_for(k + 1, start) if self.period else k + 1

    def _wait_for(self, wanted: int, start: float) -> int:
        self.overruns += self._clock() > start + wanted * self.period
        while True:  # a sleep can overrun too
            elapsed = self._clock() - start
            k = max(wanted, round(elapsed / self.period))
            self.missed += k - wanted
            if (early := k * self.period - elapsed) < 1e-6:
                return k
            self._sleep(early)
            wanted = k
