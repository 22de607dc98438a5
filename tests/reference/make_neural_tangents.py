"""Writes neural_tangents.json: the NNGP and NTK matrices of four images, from neural-tangents in double precision."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from neural_tangents import stax

jax.config.update("jax_enable_x64", True)
DEPTH, WEIGHT_VARIANCE, BIAS_VARIANCE = 3, 1.7, 0.2
ACTIVATIONS: dict[str, Callable[[], Any]] = {
    "relu": stax.Relu,
    "leaky-relu": lambda: stax.LeakyRelu(0.01),
    "erf": stax.Erf,
    "gelu": stax.Gelu,
    "tanh": lambda: stax.ElementwiseNumerical(jax.numpy.tanh, deg=201),
}


def main() -> None:
    image_scales = np.array([0.3, 1, 1, 1.5])[:, None, None, None]
    images = np.random.default_rng(0).normal(size=(4, 3, 5, 2)).round(2) * image_scales
    stds = {"W_std": WEIGHT_VARIANCE**0.5, "b_std": BIAS_VARIANCE**0.5}
    cases = []
    for name, make_activation in ACTIVATIONS.items():
        for is_conv in (False, True):
            hidden_layer = stax.Conv(1, (3, 3), padding="SAME", **stds) if is_conv else stax.Dense(1, **stds)
            layers = [hidden_layer, make_activation()] * DEPTH
            _, _, compute_kernels = stax.serial(*layers, stax.Flatten(), stax.Dense(1, **stds))
            kernels = compute_kernels(images if is_conv else images.reshape(len(images), -1), None, ("nngp", "ntk"))
            for is_ntk, matrix in ((False, kernels.nngp), (True, kernels.ntk)):
                cases.append({"activation": name, "conv": is_conv, "ntk": is_ntk, "k": matrix.ravel().tolist()})
    network = {
        "depth": DEPTH,
        "weight_variance": WEIGHT_VARIANCE,
        "bias_variance": BIAS_VARIANCE,
        "image": images.shape[1:],
    }
    text = json.dumps(network | {"x": images.ravel().tolist(), "cases": cases})
    Path(__file__).with_name("neural_tangents.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
