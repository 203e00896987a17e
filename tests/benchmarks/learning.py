"""What feedforward buys, and what a million steady samples cost.

python -m tests.benchmarks.learning
"""

import sys

from tests.control.rig import Bench, Lags, load_error


def step_errors_around_a_long_calm():
    bench = Bench(Lags(lags=(10, 3), delay=2), noise=0.1).settled()
    for r in (58, 44, 62, 40, 55, 47, 50, 50, 50):
        bench.run(50, r)
    before = bench.run(60, 60).error(60)
    troubled = sum((bench.run(10_000, 50).status != "ok").sum() for _ in range(100))
    return before, bench.run(60, 60).error(60), troubled


def main():
    share = load_error(measured=True) / load_error(measured=False)
    print(f"load error with the disturbance measured, over without: {share:.2f}")
    before, after, troubled = step_errors_around_a_long_calm()
    print(f"step error after a million steady samples, over before: {after / before:.2f}")
    print(f"samples among them whose status was not ok: {troubled}")
    return int(share > 0.5 or after > 1.1 * before or troubled > 0)


if __name__ == "__main__":
    sys.exit(main())
