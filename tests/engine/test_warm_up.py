"""A kernel that the warm-up misses would be compiled on the step thread, with plants waiting."""

import subprocess
import sys

A_LOOPS_LIFE = """
import gc
from kernloop import Loop
from kernloop.engine.warm_up import warm_up
from kernloop.runtime.linking import Kernel
from tests.engine.rig import Lag, drive, settings

def compiled():
    kernels = [each for each in gc.get_objects() if type(each) is Kernel]
    return {f"{each.__name__}{signature}" for each in kernels for signature in each.signatures}

warm_up()
ready = compiled()
for law in ("predictive", "pid", "kpca-nn"):
    config = settings(2, controller={"law": law})
    loop = Loop(config)
    drive(loop.step, plant := Lag(2), 700)
    loop.load_model(*loop.export_model())
    loop.rollback()
    loop.reconfigure(config | {"outputs": [y | {"max": 4} for y in config["outputs"]]})
    loop.set_program([{"to": [0, 0], "over": 9}])
    drive(loop.step, plant, 10)
    loop.commission()
    loop.abort_commissioning()
    loop.acknowledge()
    Loop.restore(loop.snapshot()).report()
assert compiled() == ready, compiled() - ready
"""


def test_a_loops_life_needs_no_kernel_that_the_warm_up_left_out():
    subprocess.run([sys.executable, "-c", A_LOOPS_LIFE], check=True, timeout=900)


def test_the_engine_loads_none_of_the_libraries_that_would_swell_it():
    program = """
import sys
import kernloop.engine.serving.server
from kernloop.engine.warm_up import warm_up

warm_up()
heavy = {"scipy.signal", "scipy.stats", "pandas", "matplotlib"} & sys.modules.keys()
assert not heavy, heavy
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=900)
