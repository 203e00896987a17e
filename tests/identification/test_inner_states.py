"""Paths with lags of their own, through the model file and into other loops and laws."""

import json

import numpy as np
import pytest

from kernloop import Loop
from kernloop.config import LoopConfig, ModelSettings
from kernloop.estimation.likelihood import first_noise
from kernloop.estimation.linearised import step_responses
from kernloop.estimation.state_space import make_state_space
from kernloop.identification.model_file import ModelFile
from kernloop.identification.plant_model import PlantModel
from kernloop.models.inner import without_inner_states
from kernloop.models.kinds import GROW
from kernloop.models.model import centre_of, jacobians, with_theta
from tests.estimation.known import COUPLED, model_of, respond, steps
from tests.identification.test_model_file import config, file_of

CONFIG = config(disturbances="d", sample_time=1.0)
U = steps(np.random.default_rng(0), 600, 3)


def coupled_file(kind="linear"):
    model, rng = model_of(COUPLED, 2), np.random.default_rng(1)
    x, y = rng.normal(size=(200, model.lag.size)), rng.normal(size=(200, 2))
    model = [model, *GROW[kind](model, x, y, ModelSettings(hidden=3), rng)][-1]
    weights = np.arange(model.theta.size) >= model.first_weight
    model = with_theta(model, model.theta + weights * rng.normal(0, 1e-4, weights.size))
    model.gain[:] = 0.01
    return ModelFile.parse(ModelFile.of(model, CONFIG.signals, 1.0).model_dump_json())


def responses(model):
    space = make_state_space(model, first_noise(model, np.ones(model.outputs), 10.0))
    return step_responses(space, jacobians(model, centre_of(model)[None])[0], 400)


def loop_with(law, file=None):
    loop = Loop(LoopConfig(**CONFIG.model_dump() | {"mode": "auto", "controller": {"law": law}}))
    if file:
        loop.load_model(*file.for_loop(loop.config))
    return loop


def control(loop, setpoint, samples, u=None):
    """Goes on from the inputs so far. Returns them all, the outputs, and the statuses."""
    u, statuses = np.zeros((0, 3)) if u is None else u, set()
    for _ in range(samples):
        u = np.pad(u, [(0, 1), (0, 0)])
        noise = np.random.default_rng(len(u)).normal(0, 1e-3, 2)
        result = loop.step(respond(COUPLED, u)[-1] + noise, setpoint, [0.0])
        u[-1, :2] = result.u
        statuses.add(result.status)
    return u, respond(COUPLED, u), statuses


def test_only_a_model_with_inner_states_is_written_as_version_2():
    plain = json.loads(file_of("linear").model_dump_json())
    assert (plain["version"], "inner" in plain, coupled_file().version) == (1, False, 2)


def test_the_file_simulates_and_predicts_the_plant_on_either_side_of_a_gap():
    model, y = PlantModel(coupled_file()), respond(COUPLED, U)
    level = np.array([0.2, -0.1, 0.3])
    moved = y + respond(COUPLED, np.tile(level, (2000, 1)))[-1]
    u, y = np.vstack([U, np.full((1, 3), np.nan), U + level]), np.vstack([y, y[:1], moved])
    scored = np.r_[5:600, 606:1201]
    assert model.simulate(u, y)[scored] == pytest.approx(y[scored], abs=1e-6)
    assert model.predict(u, y)[scored] == pytest.approx(y[scored], abs=1e-6)


def test_the_equation_defines_each_inner_state():
    lines, pole = str(PlantModel(coupled_file())).splitlines(), np.exp(-1 / 2)
    assert len(lines) == 2 + 4 and "w2[d](k)" in lines[0]
    assert lines[3] == f"w2[d](k+1) = {1 - pole:.8g} d(k-2) + {pole:.8g} w2[d](k)"


@pytest.mark.parametrize("kind", list(GROW))
def test_inner_states_follow_their_signals_into_a_loop_with_other_orders_and_roles(kind):
    file = coupled_file(kind)
    model, _ = file.for_loop(config("ba", "dv", "u", 1.0))
    assert responses(model) == pytest.approx(responses(file.to_model())[:, ::-1, ::-1], abs=1e-9)


def _own(content):
    return content["inner"]["via"].index(1)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda c: c.update(version=1), "version 2"),
        (lambda c: c.pop("inner"), "version 2"),
        (lambda c: c["inner"]["via"].pop(), "needs every term"),
        (lambda c: c["inner"]["rows"][0].pop(), "needs every term"),
        (lambda c: c["inner"]["rows"].pop(), "each inner state"),
        (lambda c: c["inner"]["rows"].append(c["inner"]["rows"][0]), "each inner state"),
        (lambda c: c["inner"]["via"].__setitem__(0, -1), "inner.via.0"),
        (lambda c: c["terms"].__setitem__(_own(c), [0, 0]), "follows one input"),
        (lambda c: c["terms"].__setitem__(_own(c), [4, 900]), "too far back"),
        (lambda c: c["inner"]["rows"][1].__setitem__(0, 0.1), "only itself and its input"),
        (lambda c: c["inner"]["rows"][1].__setitem__(_own(c), 1.0), "stable"),
        (lambda c: c["inner"]["rows"][1].__setitem__(_own(c), 0.5), "gain of one"),
        (lambda c: c["network"]["projection"][0].__setitem__(_own(c), 1.0), "network reads no"),
    ],
)
def test_damaged_inner_states_are_refused_with_the_cause(damage, cause):
    content = json.loads(coupled_file("mlp").model_dump_json())
    damage(content)
    with pytest.raises(ValueError, match=cause):
        ModelFile.parse(json.dumps(content))


def test_an_exported_coupled_loop_starts_another_with_no_plant_test():
    first, y = loop_with("predictive"), respond(COUPLED, U)
    first.warm_start(U[:, :2], y + np.random.default_rng(2).normal(0, 2e-3, y.shape), U[:, 2:])
    model, sample_time = first.export_model()
    file = ModelFile.parse(ModelFile.of(model, CONFIG.signals, sample_time).model_dump_json())
    second = loop_with("predictive", file)
    assert file.version == 2
    assert responses(second.export_model()[0]) == pytest.approx(responses(model), abs=1e-9)
    assert responses(model) == pytest.approx(responses(model_of(COUPLED, 2)), abs=0.05)
    _, y, statuses = control(second, [0.2, -0.1], 150)
    assert statuses == {"ok"}
    assert y[-1] == pytest.approx([0.2, -0.1], abs=0.01)


@pytest.mark.parametrize("kind", ["linear", "kpca"])
def test_taps_in_place_of_inner_states_keep_the_step_responses(kind):
    model = coupled_file(kind).to_model()
    exact, tapped = responses(model), responses(without_inner_states(model))
    assert tapped == pytest.approx(exact, abs=0.01)
    assert tapped[-1] == pytest.approx(exact[-1], abs=1e-4)


def test_the_kpca_nn_law_controls_from_a_file_with_inner_states_and_after_a_rollback():
    loop = loop_with("kpca-nn", coupled_file())
    u, y, _ = control(loop, [0.2, -0.1], 200)
    assert y[-20:].mean(axis=0) == pytest.approx([0.2, -0.1], abs=0.01)
    loop.rollback()
    _, y, statuses = control(loop, [0.0, 0.1], 200, u)
    assert y[-20:].mean(axis=0) == pytest.approx([0.0, 0.1], abs=0.01)
    assert statuses == {"ok"}


def test_a_change_to_the_kpca_nn_law_and_back_makes_no_bump():
    loop = loop_with("predictive", coupled_file())
    loop.freeze()
    u, *_ = control(loop, [0.2, -0.1], 250)
    for law in "kpca-nn", "predictive":
        loop.reconfigure(loop_with(law).config)
        u, y, statuses = control(loop, [0.2, -0.1], 80, u)
        assert statuses == {"ok"}
        assert np.abs(y[-80:] - [0.2, -0.1]).max() < 0.01
        assert np.abs(u[-80] - u[-81]).max() < 0.03


def test_inner_states_go_into_the_daemon_and_come_out_again(management):
    file = coupled_file()
    management.create("column", CONFIG.model_dump(mode="json"))
    management.load_model("column", file.model_dump(mode="json"))
    exported = ModelFile.model_validate(management.export_model("column"))
    assert exported.version == 2
    assert responses(exported.to_model()) == pytest.approx(responses(file.to_model()), abs=1e-9)


def test_a_run_that_begins_in_the_middle_of_a_response_finds_its_inner_states():
    y = respond(COUPLED, U)[200:]
    assert PlantModel(coupled_file()).simulate(U[200:], y)[50:] == pytest.approx(y[50:], abs=0.01)
