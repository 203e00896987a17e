"""A layer of Gaussian units, the network of both the `kpca` and the `rbf` model.

    k_l = exp(-|z - c_l|^2 / 2),   phi = mixing' k - centring,   out = W phi

The width is part of the projection that makes z. For `rbf`, mixing is the identity. For `kpca` it
holds the kernel principal axes, so phi are the principal components.

Outside the box from `low` to `high`, each unit goes on along its tangent at the nearest point of
the box. A slope that was learned at the edge of the data then holds beyond it, and does not fade
or turn over.
"""

import numpy as np

from kernloop.compiled import kernel
from kernloop.linalg import clip, decay, dot
from kernloop.state import Matrix, State, Vector


class Gaussians(State):
    centres: Matrix  # (dimensions, units)
    mixing: Matrix  # (features, units)
    centring: Vector  # (features,)
    low: Vector  # (dimensions,)
    high: Vector
    folded: Matrix  # (outputs, units): W mixing, so that a prediction skips phi
    folded_bias: Vector  # (outputs,)
    activation: Vector  # (units,) workspace: k,
    on_box: Vector  # and k at the nearest point of the box


def make_gaussians(centres: Matrix, mixing: Matrix, centring: Vector, outputs: int) -> Gaussians:
    """centres is (units, dimensions). The weights are W, (outputs, features), row by row."""
    return Gaussians(
        centres=centres.T,
        mixing=mixing,
        centring=centring,
        low=np.full(centres.shape[1], -np.inf),
        high=np.full(centres.shape[1], np.inf),
        on_box=np.zeros(len(centres)),
        folded=np.zeros((outputs, len(centres))),
        folded_bias=np.zeros(outputs),
        activation=np.zeros(len(centres)),
    )


@kernel
def fold_gaussians(layer: Gaussians, weights: Vector) -> None:
    features, units = layer.mixing.shape
    for i in range(layer.folded.shape[0]):
        layer.folded_bias[i] = -dot(layer.centring, weights[i * features :])
        for unit in range(units):
            total = 0.0
            for feature in range(features):
                total += weights[i * features + feature] * layer.mixing[feature, unit]
            layer.folded[i, unit] = total


@kernel
def _activate(layer: Gaussians, z: Vector) -> None:
    centres, activation, on_box = layer.centres, layer.activation, layer.on_box
    on_box.fill(0.0)
    activation.fill(1.0)
    for axis in range(z.size):
        nearest = clip(z[axis], layer.low[axis], layer.high[axis])
        beyond = z[axis] - nearest
        for unit in range(activation.size):
            distance = nearest - centres[axis, unit]
            on_box[unit] += distance * distance
            activation[unit] -= distance * beyond
    for unit in range(activation.size):
        on_box[unit] = decay(0.5 * on_box[unit])
        activation[unit] *= on_box[unit]


@kernel
def gaussians_output(layer: Gaussians, z: Vector, out: Vector, d_z: Matrix) -> None:
    """Fills out (outputs,) and its derivative d_z (outputs, dimensions)."""
    _activate(layer, z)
    centres, activation, folded = layer.centres, layer.activation, layer.folded
    for i in range(out.size):
        out[i] = dot(folded[i], activation) + layer.folded_bias[i]
        for axis in range(z.size):
            nearest = clip(z[axis], layer.low[axis], layer.high[axis])
            k, slope = activation if nearest == z[axis] else layer.on_box, 0.0
            for unit in range(k.size):
                slope += folded[i, unit] * k[unit] * (centres[axis, unit] - nearest)
            d_z[i, axis] = slope


@kernel
def gaussians_gradient(layer: Gaussians, z: Vector, d_weights: Matrix, first: int) -> None:
    """Fills the non-zero entries of d out / d W, from column `first` of d_weights on."""
    _activate(layer, z)
    features = layer.centring.size
    for feature in range(features):
        phi = dot(layer.mixing[feature], layer.activation) - layer.centring[feature]
        for i in range(d_weights.shape[0]):
            d_weights[i, first + i * features + feature] = phi
