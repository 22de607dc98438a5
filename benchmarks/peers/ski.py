"""The `ski` solver against GPyTorch's KISS-GP, on the same grid with the same RBF kernel."""

import tempfile
import warnings
from pathlib import Path

import gpytorch
import numpy as np
import torch
from common import (
    Array,
    Dataset,
    Prediction,
    find_data,
    fit_model,
    format_scores,
    generate_csv,
    print_timing,
    time_call,
    time_fit,
)
from torch_gp import ExactModel


def parse_rbf_kernel(expression: str) -> tuple[Array, float]:
    """Returns the lengthscales and the variance of an expression `rbf(lengthscale=..., variance=...)`."""
    lengthscales, variance = expression.split("lengthscale=")[1].split(", variance=")
    return np.array(lengthscales.strip("[] ").split(","), float), float(variance.strip(" )"))


def compare_kiss_gp(train_path: Path, test_path: Path, grid_size: int) -> None:
    train, test = Dataset.read_csv(train_path), Dataset.read_csv(test_path)
    rows, dims = train.x.shape
    common_arguments = (train_path, "--grid", grid_size, "--mean", "zero")
    trained = fit_model(*common_arguments, "--kernel", "rbf")
    arguments = (*common_arguments, "--kernel", trained["kernel"], "--noise", trained["noise"])
    command_seconds, summary = time_fit(*arguments, "--no-optimize", "--test", test_path)
    # Reading is excluded, because the peer starts with its rows in memory.
    prediction_seconds = summary["seconds"] - summary["phases"]["read"]["slowest"]
    print(f"{train_path.parent.name}/{train_path.name}, {rows} x {dims}, grid {grid_size}: {trained['kernel']}")

    # GPyTorch's default constraints assume inputs and targets of order 1.
    lengthscales, variance = parse_rbf_kernel(trained["kernel"])
    x_min, x_range, y_scale = train.x.min(0), np.ptp(train.x, axis=0), np.sqrt(variance)
    kernel = gpytorch.kernels.GridInterpolationKernel(
        gpytorch.kernels.RBFKernel(ard_num_dims=dims), grid_size, grid_bounds=[(-0.001, 1.001)] * dims
    )
    model = ExactModel(Dataset((train.x - x_min) / x_range, train.y / y_scale), kernel)
    kernel.base_kernel.lengthscale = torch.tensor(lengthscales / x_range)
    model.initialize(**{"kernel.outputscale": 1.0, "likelihood.noise": max(trained["noise"] / y_scale**2, 1.01e-4)})

    with gpytorch.settings.max_preconditioner_size(0):
        # One evaluation of the log marginal likelihood and its gradient, on all rows.
        evaluation_seconds = fit_model(*arguments, "--max-steps", 0)["evaluation_seconds"]
        detail = f"{summary['log_marginal_likelihood']:.0f}"
        print_timing("Posterium, likelihood", evaluation_seconds, evaluation_seconds, detail)
        peer_seconds, loss = time_call(model.compute_loss_and_gradient, repeat_count=2)
        print_timing("GPyTorch", peer_seconds, evaluation_seconds, f"{-rows * (loss + np.log(y_scale)):.0f}")

        detail = f"{format_scores(summary['test'])}; whole command {command_seconds:.2f} s"
        print_timing("Posterium, prediction", prediction_seconds, prediction_seconds, detail)
        peer_seconds, prediction = time_call(lambda: model.predict_targets((test.x - x_min) / x_range))
        scores = Prediction(prediction.mean * y_scale, prediction.std * y_scale).compute_scores(test.y)
        print_timing("GPyTorch", peer_seconds, prediction_seconds, format_scores(scores))


def main() -> None:
    warnings.simplefilter("ignore")
    if (train_path := find_data("sound/train.csv.gz")) and (test_path := find_data("sound/test.csv")):
        compare_kiss_gp(train_path, test_path, 8000)
    with tempfile.TemporaryDirectory() as directory_name:
        train_path = generate_csv(Path(directory_name), 100_000, 2, "--lengthscale", 0.05)
        test_path = generate_csv(Path(directory_name), 5000, 2, "--lengthscale", 0.05, "--seed", 1)
        compare_kiss_gp(train_path, test_path, 100)


if __name__ == "__main__":
    main()
