"""Score `identify`, with default settings, on published records (docs/identification.md)."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from kernloop.identification.identify import identify


class Case(NamedTuple):
    name: str
    file: str
    inputs: str
    outputs: str
    test: str | float  # a second file, or the share of the rows that train; 1: other columns
    unit: str
    limit: float | None = None


CASES = [
    Case("Cascaded Tanks", "cascaded_tanks_dataBenchmark.csv", "uEst", "yEst", 1, "V", 0.40),
    Case("Hair dryer", "daisy_dryer.dat", "1", "2", 0.5, "V", 0.115),
    Case("EMPS", "DATA_EMPS.mat", "vir", "qm", "DATA_EMPS_PULSES.mat", "m"),
    Case("TCLab sine", "tclab_sine_test_5min_period.csv", "Q1", "T1", "tclab_step_test.csv", "C"),
    Case("TCLab two heaters", "tclab_mimo_steps_1s.txt", "2,3", "4,5", 0.7, "C"),
]


def split(case, folder, scratch):
    """The training log and the test log."""
    source, train, test = folder / case.file, scratch / "train", scratch / "test"
    if isinstance(case.test, str):
        return source, folder / case.test
    lines = source.read_text().splitlines(keepends=True)
    if case.test == 1:
        test.write_text(lines[0].replace("Est", "Other").replace("Val", "Est") + "".join(lines[1:]))
        return source, test
    header = lines[:1] if lines[0][0].isalpha() else []
    cut = round(case.test * len(lines))
    train.write_text("".join(lines[:cut]))
    test.write_text("".join(header + lines[cut:]))
    return train, test


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=", ".join(case.file for case in CASES))
    folder = parser.parse_args().folder
    present = [case for case in CASES if (folder / case.file).exists()]
    if not present:
        parser.error(f"{folder} holds none of the records")
    print("| Record | Model | Training log | Test log | At most |\n" + "| --- " * 5 + "|")
    missed = 0
    for case in present:
        with tempfile.TemporaryDirectory() as scratch:
            log, test = split(case, folder, Path(scratch))
            report = identify(
                log, case.inputs.split(","), case.outputs.split(","), test=test
            ).report
        cells = [
            ", ".join(f"{error:.3g}" for error in errors.values()) + f" {case.unit}"
            for errors in (report.train_rmse, report.test_rmse)
        ]
        over = case.limit is not None and max(report.test_rmse.values()) > case.limit
        limit = f"{case.limit or ''}{' **missed**' * over}"
        print(f"| {case.name} | `{report.kind}` | {cells[0]} | {cells[1]} | {limit} |", flush=True)
        missed += over
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
