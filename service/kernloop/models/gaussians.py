"""A layer of Gaussian units, the network of both the `kpca` and the `rbf` model.

    k_l = exp(-|z - c_l|^2 / 2),   phi = mixing' k - centring,   out = W phi

The width is part of the projection that makes z. For `rbf`, mixing is the identity. For `kpca` it
holds the kernel principal axes, so phi are the principal components.
"""

import math

import numpy as np

from kernloop.compiled import kernel
from kernloop.linalg import dot
from kernloop.state import Matrix, State, Vector


class Gaussians(State):
    centres: Matrix  # (dimensions, units)
    mixing: Matrix  # (features, units)
    centring: Vector  # (features,)
    folded: Matrix  # (outputs, units): W mixing, so that a prediction skips phi
    folded_bias: Vector  # (outputs,)
    activation: Vector  # (units,) workspace


def make_gaussians(centres: Matrix, mixing: Matrix, centring: Vector, outputs: int) -> Gaussians:
    """centres is (units, dimensions). The weights are W, (outputs, features), row by row."""
    return Gaussians(
        centres=centres.T,
        mixing=mixing,
        centring=centring,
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
    centres, activation = layer.centres, layer.activation
    activation.fill(0.0)
    for axis in range(z.size):
        for unit in range(activation.size):
            activation[unit] += (z[axis] - centres[axis, unit]) ** 2
    for unit in range(activation.size):
        activation[unit] = math.exp(-0.5 * activation[unit])


@kernel
def gaussians_output(layer: Gaussians, z: Vector, out: Vector, d_z: Matrix) -> None:
    """Fills out (outputs,) and its derivative d_z (outputs, dimensions)."""
    _activate(layer, z)
    centres, activation, folded = layer.centres, layer.activation, layer.folded
    for i in range(out.size):
        total = dot(folded[i], activation)
        out[i] = total + layer.folded_bias[i]
        for axis in range(z.size):
            moment = 0.0
            for unit in range(activation.size):
                moment += folded[i, unit] * activation[unit] * centres[axis, unit]
            d_z[i, axis] = moment - total * z[axis]


@kernel
def gaussians_gradient(layer: Gaussians, z: Vector, d_weights: Matrix, first: int) -> None:
    """Fills the non-zero entries of d out / d W, from column `first` of d_weights on."""
    _activate(layer, z)
    features = layer.centring.size
    for feature in range(features):
        phi = dot(layer.mixing[feature], layer.activation) - layer.centring[feature]
        for i in range(d_weights.shape[0]):
            d_weights[i, first + i * features + feature] = phi
