"""The tclab package's two heaters: its simulator, 30 times faster than life, or with --board."""

import sys
from contextlib import suppress

import tclab

from kernloop_client import StepClient
from kernloop_client.pacing import Pacer

board = "--board" in sys.argv
speedup = 1 if board else 30
Lab = tclab.setup(connected=board, speedup=speedup)
client = StepClient("tcp://127.0.0.1:5555", "heaters", timeout=1.0)

with suppress(KeyboardInterrupt), client, Lab() as lab:  # leaving turns the heaters off
    for k in Pacer(2.0 / speedup):
        setpoints = [45, 35] if k // 600 % 2 == 0 else [50, 45]
        lab.U1, lab.U2 = client.step([lab.T1, lab.T2], setpoints, k=k).u
