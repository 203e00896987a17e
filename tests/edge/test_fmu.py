import subprocess
import zipfile
from pathlib import Path

import fmpy
import numpy as np
import pytest
from fmpy.fmi2 import FMU2Slave
from fmpy.fmi3 import FMU3Slave

from kernloop_plants.fmu import load_fmu
from tests.edge.tools import compile_c, script

FMI2 = """<fmiModelDescription fmiVersion="2.0" modelName="tank" guid="tank">
  <CoSimulation modelIdentifier="tank"/>
  <ModelVariables>
    <ScalarVariable name="level" valueReference="1" causality="output"><Real/></ScalarVariable>
    <ScalarVariable name="inflow" valueReference="2" causality="input">
      <Real start="0"/>
    </ScalarVariable>
  </ModelVariables>
  <ModelStructure><Outputs><Unknown index="1"/></Outputs></ModelStructure>
</fmiModelDescription>"""
FMI3 = """<fmiModelDescription fmiVersion="3.0" modelName="tank" instantiationToken="tank">
  <CoSimulation modelIdentifier="tank"/>
  <ModelVariables>
    <Float64 name="time" valueReference="0" causality="independent" variability="continuous"/>
    <Float64 name="level" valueReference="1" causality="output"/>
    <Float64 name="inflow" valueReference="2" causality="input" start="0"/>
  </ModelVariables>
  <ModelStructure><Output valueReference="1"/></ModelStructure>
</fmiModelDescription>"""
TOML = """
    mode = "auto"
    sample_time = 5
    settling_time = 200
    inputs = [{ name = "inflow", min = 0, max = 0.05, safe = 0, initial = 0.02 }]
    outputs = [{ name = "level", min = 0, max = 4 }]
"""
CONFIG = {
    "inputs": [{"name": "inflow", "initial": 0.02}],
    "outputs": [{"name": "level"}],
    "disturbances": [],
}


@pytest.fixture(scope="module", params=["fmi2", "fmi3"])
def tank(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    library = folder / f"tank{fmpy.sharedLibraryExtension}"
    # An FMU must export every function of the standard. Those that this one lacks give an error.
    source = Path(__file__).with_name("tank_fmu.c").read_text()
    for name in {*dir(FMU2Slave), *dir(FMU3Slave)}:
        if name.startswith(("fmi2", "fmi3")) and f"{name}(" not in source:
            source += f"int {name}() {{ return ERROR; }}\n"
    (folder / "tank.c").write_text(source)
    compile_c(library, "-shared", "-fPIC", folder / "tank.c")
    is_fmi2 = request.param == "fmi2"
    with zipfile.ZipFile(folder / "tank.fmu", "w") as fmu:
        fmu.writestr("modelDescription.xml", FMI2 if is_fmi2 else FMI3)
        platform = fmpy.platform if is_fmi2 else fmpy.platform_tuple
        fmu.write(library, f"binaries/{platform}/{library.name}")
    return folder / "tank.fmu"


def test_the_tank_drains_as_torricelli_says(tank):
    # With no inflow, sqrt(h) falls by k / (2 A) = 0.02 a second.
    with load_fmu(tank, CONFIG) as advance:
        levels = [advance(np.zeros(1), dt)[0] for dt in (0, 10, 10)]
    assert levels == pytest.approx([1, 0.8**2, 0.6**2], abs=1e-3)


def test_the_command_brings_the_tank_to_its_setpoint(tank, daemon, management, tmp_path):
    (tmp_path / "tank.toml").write_text(TOML)
    options = ["--config", tmp_path / "tank.toml", "--setpoint", "2.25", "--samples", "400"]
    where = ["--url", daemon.http, "--step", daemon.step, "--lock-step"]
    subprocess.run([script("kernloop-plant"), tank, *options, *where], check=True, timeout=300)
    loop = management.get("tank")
    assert loop["y"] == pytest.approx([2.25], abs=0.01)
    assert loop["u"] == pytest.approx([0.02 * 2.25**0.5], abs=1e-3)


def test_a_signal_that_the_fmu_lacks_is_named_with_those_that_it_has(tank):
    config = CONFIG | {"inputs": [{"name": "level", "initial": 0}]}
    with (
        pytest.raises(ValueError, match=r"no real input is named 'level'.*inflow"),
        load_fmu(tank, config),
    ):
        pass


def test_a_step_that_the_model_fails_is_an_error(tank):
    with pytest.raises(ValueError, match="DoStep"), load_fmu(tank, CONFIG) as advance:
        advance(-np.ones(1), 1)
