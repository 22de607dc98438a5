"""Training and prediction speed of the Bayesian CNN, against PyTorch and bayesian-torch."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from bayesian_torch import layers as bayesian_layers
from common import fit_model, print_timing, run_subcommand, time_call
from torch import Tensor, nn
from torch.nn import functional

BATCH_SIZE, ROW_COUNT = 128, 12_800
WEIGHT_SHAPES = ((32, 1, 5, 5), (64, 32, 5, 5), (128, 1024), (10, 128))
FLOPS_PER_IMAGE = 7.76e6


def apply_activation(x: Tensor, layer_index: int) -> Tensor:
    """Applies pooling and ReLU after the two convolutions, ReLU after the hidden layer, and nothing to the logits."""
    if layer_index < 2:
        return functional.max_pool2d(x, 2).relu()
    return x.relu() if layer_index == 2 else x


class PyTorchNetwork(nn.Module):
    """A mean-field CNN in plain PyTorch. forward returns the logits and the KL divergence, up to a constant."""

    def __init__(self, local_reparameterization: bool) -> None:
        super().__init__()
        self.local_reparameterization = local_reparameterization
        self.means = nn.ParameterList(
            0.05 * torch.randn(size) for shape in WEIGHT_SHAPES for size in (shape, shape[:1])
        )
        self.rhos = nn.ParameterList(torch.full_like(mean, -5.0) for mean in self.means)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        means, stds = list(self.means), [functional.softplus(rho) for rho in self.rhos]
        for index in range(len(WEIGHT_SHAPES)):
            weight, bias = means[2 * index : 2 * index + 2]
            weight_std, bias_std = stds[2 * index : 2 * index + 2]
            apply_layer, x = (functional.conv2d, x) if index < 2 else (functional.linear, x.flatten(1))
            if self.local_reparameterization:
                output_mean = apply_layer(x, weight, bias)
                x = output_mean + apply_layer(x * x, weight_std**2, bias_std**2).sqrt() * torch.randn_like(output_mean)
            else:
                sampled_weight = weight + weight_std * torch.randn_like(weight)
                x = apply_layer(x, sampled_weight, bias + bias_std * torch.randn_like(bias))
            x = apply_activation(x, index)
        return x, sum((50 * (mean * mean + std * std) - std.log()).sum() for mean, std in zip(means, stds, strict=True))


class BayesianTorchNetwork(nn.Module):
    """The same CNN, from bayesian-torch's layers."""

    def __init__(self) -> None:
        super().__init__()
        convolutions = [bayesian_layers.Conv2dReparameterization(shape[1], shape[0], 5) for shape in WEIGHT_SHAPES[:2]]
        dense_layers = [bayesian_layers.LinearReparameterization(*shape[::-1]) for shape in WEIGHT_SHAPES[2:]]
        self.layers = nn.ModuleList(convolutions + dense_layers)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        total_kl = torch.zeros(())
        for index, layer in enumerate(self.layers):
            x, layer_kl = layer(x if index < 2 else x.flatten(1))
            x = apply_activation(x, index)
            total_kl = total_kl + layer_kl
        return x, total_kl


def measure_mean_seconds(function: Callable[[], object], call_count: int) -> float:
    """Returns the mean time of call_count calls after one warm-up call, for the faster of two repetitions."""
    function()
    return time_call(lambda: [function() for _ in range(call_count)], repeat_count=2)[0] / call_count


def time_peer(model: nn.Module, x: Tensor, y: Tensor) -> tuple[float, float]:
    """Returns the seconds of one training step and of one forward pass on the batch (x, y)."""
    optimizer = torch.optim.Adam(model.parameters(), 3e-3, fused=True)

    def run_step() -> None:
        optimizer.zero_grad()
        logits, kl_divergence = model(x)
        (functional.cross_entropy(logits, y) + kl_divergence / ROW_COUNT).backward()
        optimizer.step()

    return measure_mean_seconds(run_step, 15), measure_mean_seconds(torch.no_grad()(lambda: model(x)[0]), 15)


def main() -> None:
    x = torch.randn(BATCH_SIZE, 1, 28, 28).contiguous(memory_format=torch.channels_last)
    y = torch.randint(10, (BATCH_SIZE,))
    with tempfile.TemporaryDirectory() as directory_name:
        images_path, labels_path, model_path = (Path(directory_name, name) for name in ("x.npy", "y.npy", "model.h5"))
        np.save(images_path, np.random.default_rng(0).normal(size=(ROW_COUNT, 28, 28)).astype(np.float32))
        np.save(labels_path, np.arange(ROW_COUNT) % 10)
        arguments = (images_path, "--labels", labels_path, "--epochs", 1, "--validation", 0, "-o", model_path)
        for estimator in ("local", "weights"):
            seconds = fit_model(*arguments, "--estimator", estimator, family="bnn")["step_seconds"]
            print(f"one step of {BATCH_SIZE} images, {estimator}")
            print_timing("Posterium", seconds, seconds)
            peers = {"PyTorch": PyTorchNetwork(estimator == "local").to(memory_format=torch.channels_last)}
            if estimator == "weights":
                peers["PyTorch, compiled"] = torch.compile(PyTorchNetwork(local_reparameterization=False))
                peers["bayesian-torch"] = BayesianTorchNetwork()
            peer_timings = {label: time_peer(peer, x, y) for label, peer in peers.items()}
            for label, (step_seconds, _) in peer_timings.items():
                print_timing(label, step_seconds, seconds)

        phases = run_subcommand("score", model_path, images_path, "--samples", 3)["phases"]
        seconds = phases["predict"]["slowest"] / (3 * ROW_COUNT / BATCH_SIZE)
        matrix = torch.randn(2048, 2048)
        sgemm_flops = 2 * 2048**3 / measure_mean_seconds(lambda: matrix @ matrix, 2)
        efficiency = FLOPS_PER_IMAGE * BATCH_SIZE / seconds / sgemm_flops
        print(f"prediction of {BATCH_SIZE} images with one weight sample")
        print_timing("Posterium", seconds, seconds, f"{efficiency:.0%} of PyTorch's sgemm rate")
        for label, (_, forward_seconds) in peer_timings.items():
            print_timing(label, forward_seconds, seconds)
        serial_ms, parallel_ms = (
            1e3 * fit_model(*arguments, family="bnn", ranks=ranks, threads=1)["step_seconds"] for ranks in (1, 2)
        )
        print(
            f"one thread per rank: {serial_ms:.1f} ms on one rank and {parallel_ms:.1f} ms on two,",
            f"{serial_ms / parallel_ms:.2f}x",
        )


if __name__ == "__main__":
    main()
