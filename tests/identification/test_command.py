import json

import numpy as np
import pandas as pd
import pytest

from kernloop import Loop
from kernloop.cli.main import main
from kernloop.config import LoopConfig
from kernloop.identification.model_file import ModelFile
from tests.identification.plants import KINDS, NOISE, lag

COMMAND = ["identify", "train.csv", "--inputs", "valve", "--outputs", "$flow^$"]
CONFIG = {
    "mode": "auto",
    "sample_time": 0.5,
    "inputs": [{"name": "valve", "min": -1, "max": 1, "safe": 0}],
    "outputs": [{"name": "$flow^$", "min": -2, "max": 2}],
}


def valve(u):
    return u + 0.3 * u**2


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["train.csv", "test.csv"]):
        u, y = lag(seed, 300, delay=2, valve=valve)
        pd.DataFrame({"time": np.arange(300) / 2, "valve": u, "$flow^$": y}).to_csv(
            name, index=False
        )


def test_json_is_alone_on_stdout_and_the_test_log_decides_nothing(capsys, tmp_path):
    assert main([*COMMAND, "--json", "--test", "test.csv"]) == 0
    captured = capsys.readouterr()
    report = json.loads(captured.out)
    assert report["test_rmse"]["$flow^$"] < 1.3 * NOISE
    assert report["delays"] == {"$flow^$": {"valve": 2}}
    assert {row["kind"] for row in report["comparison"]} == set(KINDS)
    assert "delays and orders" in captured.err
    assert (tmp_path / report["plot"]).read_bytes().startswith(b"\x89PNG")
    assert main([*COMMAND, "--out", "second.json"]) == 0
    assert f"{report['kind']} (chosen)" in capsys.readouterr().out
    assert (tmp_path / "second.json").read_text() == (tmp_path / "train.model.json").read_text()


@pytest.mark.parametrize("kind", KINDS)
def test_a_loop_started_from_the_file_tracks_without_a_plant_test(kind, tmp_path, capsys):
    assert main([*COMMAND, "--model", kind, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["equation"] is not None) == (kind in ("linear", "rational"))
    if kind == "rbf":
        assert sum(centre["contribution"] for centre in report["centres"]) == pytest.approx(
            1, abs=0.01
        )
    config = LoopConfig(**CONFIG, model={"kind": kind})
    file = ModelFile.parse((tmp_path / "train.model.json").read_bytes())
    loop, y, pipe = Loop(config, *file.for_loop(config)), 0.0, [0.0, 0.0]
    for _ in range(40):
        result = loop.step([y], [0.6])
        assert result.status == "ok"
        pipe.append(result.u[0])
        y = 0.8 * y + 0.2 * valve(pipe.pop(0))
    assert y == pytest.approx(0.6, abs=0.02)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--inputs", "pump"], "the log: no column 'pump'"),
        (["--inputs", "3"], "its own column"),
        (["--test", "absent.csv"], "absent.csv"),
        (["--out", "train.csv"], "would overwrite the log"),
        (["--out", "absent/model.json"], "folder that exists"),
        (["--sample-time", "nan"], "sample time must be"),
        (["--sample-time", "100"], "too few rows"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(words, cause, capsys, tmp_path):
    assert main(COMMAND + words) == 1
    captured = capsys.readouterr()
    assert cause in captured.err.splitlines()[-1]
    assert not captured.out
    assert {path.name for path in tmp_path.iterdir()} == {"train.csv", "test.csv"}
