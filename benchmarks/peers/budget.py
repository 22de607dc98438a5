"""Large and unusual problem sizes, against peers that have a time budget because they could take hours to converge.

A peer trains for twice Posterium's total time, finishes its current step, and predicts the same 2,000 test rows.
Arguments select the peers.
"""

import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gpboost
import gpytorch
import numpy as np
import torch
from bayesian_torch.layers import LinearReparameterization
from common import Array, Dataset, Prediction, format_scores, print_timing, select_peers, time_call, time_fit
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sweep import generate_npy, make_sklearn_kernel, make_target_option
from torch import Tensor, nn
from torch_gp import ExactModel

# Takes the training set, the test inputs and the time budget in seconds.
Peer = Callable[[Dataset, Array, float], Prediction]


def track_budget(budget_seconds: float) -> Iterator[float]:
    """Yields the elapsed fraction of budget_seconds, while it is less than 1."""
    start = time.perf_counter()
    while (elapsed_fraction := (time.perf_counter() - start) / budget_seconds) < 1:
        yield elapsed_fraction


def minimize_loss(
    model: nn.Module,
    compute_loss: Callable[[Tensor, Tensor], Tensor],
    train: Dataset,
    learning_rate: float,
    budget_seconds: float,
) -> None:
    """Runs Adam on batches of 512 rows, with learning_rate decaying linearly to zero over budget_seconds."""
    x, y = torch.tensor(train.x, dtype=torch.float32), torch.tensor(train.y, dtype=torch.float32)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for elapsed_fraction in track_budget(budget_seconds):
        optimizer.param_groups[0]["lr"] = learning_rate * (1 - elapsed_fraction)
        batch_indices = torch.randint(len(y), (512,))
        optimizer.zero_grad()
        compute_loss(x[batch_indices], y[batch_indices]).backward()
        optimizer.step()


def make_matern_kernel(dims: int) -> gpytorch.kernels.Kernel:
    return gpytorch.kernels.MaternKernel(1.5, ard_num_dims=dims).initialize(lengthscale=dims**0.5)


def run_sklearn(expression: str, train: Dataset, test_x: Array, budget_seconds: float) -> Prediction:
    def minimize_objective(objective: Callable[..., Any], initial_theta: Array, bounds: Array) -> tuple[Array, float]:
        budget = track_budget(budget_seconds)
        next(budget)
        # SciPy ends the optimization when the callback raises StopIteration.
        optimum = minimize(
            objective, initial_theta, method="L-BFGS-B", jac=True, bounds=bounds, callback=lambda _: next(budget)
        )
        return optimum.x, optimum.fun

    kernel = make_sklearn_kernel(expression, test_x.shape[1])
    model = GaussianProcessRegressor(kernel, optimizer=minimize_objective, normalize_y=True)
    return Prediction(*model.fit(train.x, train.y).predict(test_x, return_std=True))


def run_exact_gpytorch(train: Dataset, test_x: Array, budget_seconds: float) -> Prediction:
    model = ExactModel(train, make_matern_kernel(test_x.shape[1]), torch.float32)
    optimizer = torch.optim.Adam(model.parameters(), 0.2)
    with gpytorch.settings.max_cholesky_size(4000), gpytorch.settings.max_root_decomposition_size(300):
        for _ in track_budget(budget_seconds):
            optimizer.step(model.compute_loss_and_gradient)
        return model.predict_targets(test_x)


class VariationalModel(gpytorch.models.ApproximateGP):
    def __init__(self, inducing_points: Tensor) -> None:
        distribution = gpytorch.variational.CholeskyVariationalDistribution(len(inducing_points))
        super().__init__(gpytorch.variational.VariationalStrategy(self, inducing_points, distribution))
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(make_matern_kernel(inducing_points.shape[1]))
        self.likelihood = gpytorch.likelihoods.GaussianLikelihood()

    def forward(self, x: Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


def run_svgp(inducing_count: int, train: Dataset, test_x: Array, budget_seconds: float) -> Prediction:
    model = VariationalModel(torch.tensor(train.x[:inducing_count], dtype=torch.float32))
    elbo = gpytorch.mlls.VariationalELBO(model.likelihood, model, len(train.y))
    minimize_loss(model, lambda x, y: -elbo(model(x), y), train, 0.1, budget_seconds)
    with torch.no_grad():
        predictive = model.likelihood(model.eval()(torch.tensor(test_x, dtype=torch.float32)))
        return Prediction(predictive.mean.numpy(), predictive.stddev.numpy())


def run_gpboost(train: Dataset, test_x: Array, budget_seconds: float) -> Prediction:
    model = gpboost.GPModel(gp_coords=train.x, cov_function="matern_ard", cov_fct_shape=1.5, gp_approx="vecchia")
    parameters: dict[str, object] = {"maxit": 5}
    # GPBoost has no timeout, so it is restarted from its current estimate every 5 iterations.
    for _ in track_budget(budget_seconds):
        model.fit(y=train.y, params=parameters)
        parameters["init_cov_pars"] = np.ravel(model.get_cov_pars())
    moments = model.predict(gp_coords_pred=test_x, predict_var=True)
    return Prediction(moments["mu"], np.sqrt(moments["var"]))


def run_bayesian_torch(train: Dataset, test_x: Array, budget_seconds: float) -> Prediction:
    layer_shapes = ((test_x.shape[1], 128), (128, 128), (128, 2))
    layers = nn.ModuleList(LinearReparameterization(*shape, posterior_rho_init=-5.0) for shape in layer_shapes)

    def sample_predictive(x: Tensor) -> torch.distributions.Normal:
        for layer in layers[:-1]:
            x = layer(x, return_kl=False).relu()
        mean, raw_std = layers[-1](x, return_kl=False).T
        return torch.distributions.Normal(mean, 0.01 + nn.functional.softplus(raw_std))

    def compute_loss(x: Tensor, y: Tensor) -> Tensor:
        # kl_loss() returns the mean over a layer's weights.
        kl_divergence = sum(layer.kl_loss() * layer.mu_weight.numel() for layer in layers)
        return kl_divergence / len(train.y) - sample_predictive(x).log_prob(y).mean()

    minimize_loss(layers, compute_loss, train, 0.01, budget_seconds)
    with torch.no_grad():
        samples = [sample_predictive(torch.tensor(test_x, dtype=torch.float32)) for _ in range(30)]
    means = torch.stack([sample.mean for sample in samples])
    variances = torch.stack([sample.variance for sample in samples])
    return Prediction(means.mean(0).numpy(), (means.var(0) + variances.mean(0)).sqrt().numpy())


def compare_peers(
    directory: Path, rows: int, dims: int, target_count: int, arguments: str, peers: dict[str, Peer]
) -> None:
    peers = select_peers(peers)
    if not peers:
        return
    family, *options = arguments.split()
    train_path = generate_npy(directory, rows, dims, target_count)
    test_path = generate_npy(directory, 2000, dims, target_count, seed=6)
    target_option = make_target_option(dims, target_count)
    seconds, summary = time_fit(train_path, "--test", test_path, *options, *target_option, family=family)
    print(f"{rows} x {dims}, {target_count} targets, {arguments}")
    print_timing(f"Posterium ({summary.get('solver', 'adam')})", seconds, seconds, format_scores(summary["test"]))
    tables = np.load(train_path), np.load(test_path)
    train, test = (Dataset(table[:, :dims], table[:, dims:].squeeze()) for table in tables)
    standardized_train, test_x = train.standardize_by(train), test.standardize_by(train).x
    for label, run_peer in peers.items():
        torch.manual_seed(0)
        peer_seconds, prediction = time_call(partial(run_peer, standardized_train, test_x, 2 * seconds))
        scores = prediction.undo_standardization(train).compute_scores(test.y)
        print_timing(label, peer_seconds, seconds, format_scores(scores))


def main() -> None:
    warnings.simplefilter("ignore")
    composite_kernel = "rbf+matern12*rq+linear"
    small_svgp: dict[str, Peer] = {"SVGP": partial(run_svgp, 64)}
    large_svgp: dict[str, Peer] = {"SVGP": partial(run_svgp, 512)}
    cases: list[tuple[int, int, int, str, dict[str, Peer]]] = [
        (3000, 500, 1, "gp", {"GPyTorch": run_exact_gpytorch}),
        (4000, 3, 50, "gp", {"scikit-learn": partial(run_sklearn, "matern32")}),
        (4000, 3, 1, f"gp --kernel {composite_kernel}", {"scikit-learn": partial(run_sklearn, composite_kernel)}),
        (12_000, 5, 1, "gp --solver cg", {"GPyTorch": run_exact_gpytorch, **large_svgp}),
        (60_000, 30, 1, "gp --solver vecchia", large_svgp),
        (50_000, 2, 1, "gp --solver vecchia", {"GPBoost": run_gpboost, **small_svgp}),
        (50_000, 3, 1, "gp --solver ski --kernel rbf", {"GPBoost": run_gpboost, **small_svgp}),
        (2_000_000, 1, 1, "gp", small_svgp),
        (2_000_000, 2, 1, "gp", small_svgp),
        (20_000, 500, 1, "bnn", {"bayesian-torch": run_bayesian_torch}),
        (1_000_000, 8, 1, "bnn --epochs 2", {"bayesian-torch": run_bayesian_torch}),
    ]
    with tempfile.TemporaryDirectory() as directory_name:
        for case in cases:
            compare_peers(Path(directory_name), *case)


if __name__ == "__main__":
    main()
