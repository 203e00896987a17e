"""The `pid` law: one PID for each output, in velocity form, so it neither bumps nor winds up.

du = kp d(e) + ki e - kd d(filtered slope of y),   e = r - y
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from kernloop.config import LoopConfig
from kernloop.control.response import Response
from kernloop.estimation.linearised import frequency_responses
from kernloop.estimation.observer import Observer
from kernloop.runtime.compiled import kernel
from kernloop.runtime.linalg import clip
from kernloop.runtime.state import Indices, Matrix, State, Vector

LARGEST_SENSITIVITY = 1.6
NOISE_TRAVEL = 0.02  # of the input's half range a tick, at most, from sensor noise
SETPOINT_WEIGHT = 0.7
NYQUIST_STEP = 0.2  # between the points that are checked. More is quicker, and may miss a peak.


class Pid(State):
    paired: Indices  # (inputs,) the output that each input follows; -1 for none
    share: Vector  # (inputs,) what it does for each unit that its output's PID asks for
    rest: Vector
    gains: Matrix  # (outputs, 4): kp, ki, kd, and the slope filter's share of each new sample
    caution: float = 1.0  # divides the gains
    last: Matrix  # (outputs, 3): y, r and the filtered slope
    running: bool = False


def tune_pid(
    observer: Observer, d_x: Matrix, response: Response, weight: Vector, config: LoopConfig
) -> Pid:
    """Pair by the relative gain array, then take the most integral action that stays robust.

    A spare input joins the output that it moves most, in split range.
    """
    inputs, speed = len(config.inputs), config.controller.speed
    gain = response.gain[:, :inputs] * (weight[:, None] > 0)
    relative = gain * np.linalg.pinv(gain).T
    merit = np.where(weight[:, None] > 0, np.log(np.maximum(relative, 1e-6)) + 20, 0.0)
    paired, gains = np.abs(gain).argmax(axis=0), np.zeros((len(gain), 4))
    z = unit_circle(response.settling)
    plants, lead = frequency_responses(observer.space, d_x, z), np.zeros(len(gain))
    pairs = [(i, j) for i, j in zip(*linear_sum_assignment(-merit), strict=True) if gain[i, j]]
    for i, j in pairs:
        plant, noise = np.sign(gain[i, j]) * plants[:, i, j], np.sqrt(observer.noise.sensor[i])
        gains[i] = robust_gains(plant, 1 / z, response.settling, noise)
        # The other loops change this one's gain, by the relative gain at steady state.
        share = np.clip(relative[i, j], 1e-3, 1.0) if inputs == len(pairs) else 1.0
        gains[i, :3] *= share / np.sqrt(len(pairs))
        paired[j], lead[i] = i, abs(gain[i, j])
    gains[:, :3] *= min(speed, 1 + 0.3 * np.log(max(speed, 1.0)))  # within the gain margin
    own = gain[paired, range(inputs)]
    return Pid(
        paired=np.where(np.abs(own) > 0.1 * lead[paired], paired, -1),
        share=lead[paired] / np.where(own == 0, np.inf, own),
        rest=np.array([2 * (u.resting - u.min) / u.span - 1 for u in config.inputs]),
        gains=gains,
        last=np.zeros((len(gain), 3)),
    )


def unit_circle(settling: int) -> np.ndarray:
    """Points z from well under the plant's own frequency up, close enough to trace a resonance."""
    return np.exp(1j * np.geomspace(0.05 / settling, np.pi, 800))


def robust_gains(plant: np.ndarray, delay: np.ndarray, settling: int, noise: float) -> Vector:
    """Search integral and derivative times, and gains, on the plant's frequency response."""
    change = np.abs(np.log(plant[1:] / plant[:-1])) + np.diff(np.log(np.abs(1 - delay)))
    kept = np.r_[True, np.diff(np.fmin(change, 1.0).cumsum() // NYQUIST_STEP) > 0, True]
    plant, delay = plant[kept], delay[kept]
    ti = np.repeat(np.geomspace(0.5, 2 * settling + 2, 12), 2)[:, None]
    td = ti * np.resize([0.0, 0.2], (len(ti), 1))
    smoothing = 1 / (1 + td / 5)
    slope = smoothing * (1 - delay) / (1 - (1 - smoothing) * delay)
    shape = (1 + 1 / (ti * (1 - delay)) + td * slope) * plant
    kp = np.geomspace(2e-3, 2.0, 28) / np.abs(shape[:, -1:]).clip(0.02) / 2
    kp = np.c_[kp[:, :1] * [1e-3, 1e-2, 0.1], kp]
    distance = 1 + kp[:, :, None] * shape[:, None]
    # Nyquist: from low frequency, where the integral makes it lag, 1 + L must end with no turn.
    start = (np.angle(distance[:, :, 0]) - np.pi / 4) % (2 * np.pi) - 7 * np.pi / 4
    turned = np.angle(distance[:, :, 1:] * distance[:, :, :-1].conj()).sum(axis=2)
    stable = np.abs(start + turned) < np.pi / 2
    sensitivity = 1 / np.abs(distance).min(axis=2)
    robust = stable & (sensitivity <= LARGEST_SENSITIVITY)
    robust &= kp * (1 + td * smoothing) * noise <= NOISE_TRAVEL
    merit = np.where(robust, kp / ti, np.where(stable, -sensitivity, -1e12 * (1 + kp / ti)))
    row, column = np.unravel_index(merit.argmax(), merit.shape)
    best = kp[row, column]
    return np.array([best, best / ti[row, 0], best * td[row, 0], smoothing[row, 0]])


@kernel
def _share_out(pid: Pid, i: int, wanted: float, low: Vector, high: Vector, u: Vector) -> None:
    """Split range: first bring the inputs that work against it to rest, then use each in turn."""
    for to_rest in (True, False):
        for j in range(u.size):
            if pid.paired[j] == i:
                least, most = low[j], high[j]
                if to_rest:
                    rest = clip(pid.rest[j], least, most)
                    least, most = max(min(rest, u[j]), least), min(max(rest, u[j]), most)
                moved = clip(u[j] + wanted * pid.share[j], least, most)
                wanted, u[j] = wanted - (moved - u[j]) / pid.share[j], moved


@kernel
def pid_move(pid: Pid, y: Vector, r: Vector, low: Vector, high: Vector, u: Vector) -> None:
    """Replace u, the last move, by the next one in [low, high]."""
    for j in range(u.size):
        u[j] = clip(u[j], low[j], high[j])
    for i in range(pid.gains.shape[0]):
        gains, last = pid.gains[i], pid.last[i]
        if not pid.running:
            last[0], last[1], last[2] = y[i], r[i], 0.0
        bend = gains[3] * (y[i] - last[0] - last[2])
        proportional = SETPOINT_WEIGHT * (r[i] - last[1]) - (y[i] - last[0])
        move = gains[0] * proportional + gains[1] * (r[i] - y[i]) - gains[2] * bend
        _share_out(pid, i, move / pid.caution, low, high, u)
        last[0], last[1], last[2] = y[i], r[i], last[2] + bend
    pid.running = True
