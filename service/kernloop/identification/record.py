"""A record of a plant: evenly spaced rows of outputs and inputs, NaN where nothing is known."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kernloop.identification.simulation_error import Limits, Window
from kernloop.runtime.state import Matrix, Vector

SHORTEST_SEGMENT = 20
MAX_WINDOWS = 24


class Record(NamedTuple):
    """Row k holds y(k) and the u(k) that followed it. A row that lacks an input is a gap."""

    y: Matrix
    u: Matrix

    def segments(self, shortest: int = SHORTEST_SEGMENT) -> list[slice]:
        """The stretches between gaps, each from its first reading of every output."""
        known = np.isfinite(self.u).all(axis=1)
        edges = np.flatnonzero(np.diff(known, prepend=False, append=False)).reshape(-1, 2)
        found = []
        for start, stop in edges[edges[:, 1] - edges[:, 0] >= shortest]:
            read = np.isfinite(self.y[start:stop])
            first = start + read.argmax(axis=0).max()
            if read.any(axis=0).all() and stop - first >= shortest:
                found.append(slice(int(first), int(stop)))
        return found

    def window(self, segment: slice, start: int, stop: int, limits: Limits) -> Window:
        """Rows start to stop of a segment. Missing readings get a likely value and no weight."""
        measured = self.y[segment][start:stop].copy()
        read = np.isfinite(measured)
        for column, known in zip(measured.T, read.T, strict=True):
            rows = np.flatnonzero(known)
            column[~known] = (
                np.interp(np.flatnonzero(~known), rows, column[rows]) if rows.size else 0
            )
        u = np.ascontiguousarray(self.u[segment])
        return Window(u, start, measured, read * 1.0, limits, (segment.start or 0) + start)

    def windows(self, rows: int, lead_in: int, limits: Limits) -> list[Window]:
        """At most about `rows` rows to fit on, spread over the record, where its inputs move.

        A segment's first `lead_in` rows answer inputs from before it, so they are left out.
        """
        segments = self.segments()
        too_long = sum(segment.stop - segment.start for segment in segments) > rows
        length = rows // 4 if too_long else rows
        pieces = []
        for segment in segments:
            size = segment.stop - segment.start
            first = min(lead_in, size // 3)
            cuts = np.linspace(first, size, -((first - size) // length) + 1).astype(int)
            pieces += [(segment, int(a), int(b)) for a, b in pairwise(cuts)]
        worth = np.array(
            [(b - a) * self.u[segment][a:b].std(axis=0).sum() for segment, a, b in pieces]
        )
        # Steps of the golden ratio visit every part of the record early.
        order = np.lexsort((np.arange(len(pieces)) * 0.618 % 1, worth < 0.5 * worth.max()))
        lengths = np.array([pieces[i][2] - pieces[i][1] for i in order])
        kept = order[np.cumsum(lengths) <= rows][:MAX_WINDOWS]
        return [
            self.window(segment, a, b, limits)
            for segment, a, b in (pieces[i] for i in sorted(kept))
        ]

    def rescaled(self, offset: Vector, scale: Vector) -> "Record":
        """(value - offset) / scale, where those list the outputs and then the inputs."""
        p = self.y.shape[1]
        return Record((self.y - offset[:p]) / scale[:p], (self.u - offset[p:]) / scale[p:])

    def led(self) -> "Record":
        """The record of a logger that writes each input beside the output that it caused."""
        following = np.vstack([self.u[1:], self.u[-1:]])
        return Record(self.y, np.where(np.isfinite(following + self.u), following, self.u))

    def thinned(self, stride: int) -> "Record":
        """One row in `stride`: the mean input that follows it, and the mean output around it."""
        if stride == 1:
            return self
        rows = -(-len(self.y) // stride)
        u = np.pad(self.u, [(0, rows * stride - len(self.u)), (0, 0)], mode="edge")
        y = np.pad(self.y, [(stride // 2, stride), (0, 0)], constant_values=np.nan)
        y = y[: rows * stride].reshape(rows, stride, -1)
        with np.errstate(invalid="ignore"):
            y = np.nansum(y, axis=1) / np.isfinite(y).sum(axis=1)
        return Record(y, u.reshape(rows, stride, -1).mean(axis=1))

    def widest_stride(self, rows: int) -> int:
        """How far a record of over `rows` rows can be thinned before its outputs lose any shape."""

        def bend(stride: int) -> Vector:
            middle = self.y[stride:-stride]
            return np.nanmean(
                (self.y[: -2 * stride] - 2 * middle + self.y[2 * stride :]) ** 2, axis=0
            )

        def loses_nothing(stride: int) -> bool:
            return bool((bend(stride) <= unnoticed).all() and self.thinned(stride).segments(200))

        if len(self.y) <= 3 * rows or not np.isfinite(self.y[1:] + self.y[:-1]).any(axis=0).all():
            return 1
        unnoticed, stride = 1.2 * bend(1) + 1e-7 * np.nanvar(self.y, axis=0), 1
        while len(self.y) > 3 * stride * rows and loses_nothing(3 * stride):
            stride *= 3  # odd, so that a row has as many neighbours on each side
        return stride


def saturation(y: Vector) -> tuple[float, float]:
    """The lowest and highest possible readings, infinite unless the sensor is seen to saturate.

    A saturated reading arrives abruptly and stays, more than once. One that settles creeps up.
    """
    y = y[np.isfinite(y)]

    def saturates_at(limit: float) -> bool:
        pinned = y == limit
        visits = np.count_nonzero(pinned[1:] & ~pinned[:-1])
        near, further = np.histogram(np.abs(y[~pinned] - limit) / np.ptp(y), [0, 0.02, 0.04])[0]
        creeps = near > 3 * further + visits
        count = int(pinned.sum())
        return bool(
            visits >= 2 and count >= max(10, 0.005 * len(y)) and count > near > 0 and not creeps
        )

    low, high = y.min(), y.max()
    return low if saturates_at(low) else -np.inf, high if saturates_at(high) else np.inf
