"""Writes sklearn.json: scikit-learn's log marginal likelihood and predictions for every kernel term."""

import json
from pathlib import Path

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

NOISE_VARIANCE = 0.07
LENGTHSCALES = [0.7, 1.9, 3.1]
ARD_PARAMETERS = "lengthscale=[0.7,1.9,3.1], variance=2"
PERIODIC_KERNEL = "periodic(period=1.7, lengthscale=1.3, variance=2)"
# Each entry has a kernel expression, the input dimension, and the equivalent scikit-learn kernel.
KERNELS: list[tuple[str, int, kernels.Kernel]] = [
    (f"rbf({ARD_PARAMETERS})", 3, 2 * kernels.RBF(LENGTHSCALES)),
    ("rbf(lengthscale=1.5)", 3, kernels.RBF(1.5)),
    (f"matern12({ARD_PARAMETERS})", 3, 2 * kernels.Matern(LENGTHSCALES, nu=0.5)),
    (f"matern32({ARD_PARAMETERS})", 3, 2 * kernels.Matern(LENGTHSCALES, nu=1.5)),
    (f"matern52({ARD_PARAMETERS})", 3, 2 * kernels.Matern(LENGTHSCALES, nu=2.5)),
    ("rq(lengthscale=1.2, alpha=0.6, variance=2)", 3, 2 * kernels.RationalQuadratic(1.2, 0.6)),
    (PERIODIC_KERNEL, 1, 2 * kernels.ExpSineSquared(1.3, 1.7)),
    ("linear(variance=2)", 3, 2 * kernels.DotProduct(0)),
    ("constant(variance=2)", 3, kernels.ConstantKernel(2)),
    (
        f"(rbf(lengthscale=4) + constant(variance=0.3)) * {PERIODIC_KERNEL} + linear(variance=0.1)",
        1,
        (kernels.RBF(4) + 0.3) * (2 * kernels.ExpSineSquared(1.3, 1.7)) + 0.1 * kernels.DotProduct(0),
    ),
]


def main() -> None:
    rng = np.random.default_rng(0)
    x, test_x = rng.uniform(-3, 3, (150, 3)).round(3), rng.uniform(-4, 4, (5, 3)).round(3)
    y = (np.sin(2 * x[:, 0]) + 0.3 * x[:, 1] + rng.normal(1, 0.3, len(x))).round(3)
    cases = []
    for expression, dims, kernel in KERNELS:
        for rows in (1, 3, len(x)):
            model = GaussianProcessRegressor(kernel, alpha=NOISE_VARIANCE, optimizer=None).fit(
                x[:rows, :dims], y[:rows]
            )
            mean, std = model.predict(test_x[:, :dims], return_std=True)
            expected = {"likelihood": model.log_marginal_likelihood_value_, "mean": list(mean), "std": list(std)}
            cases.append({"kernel": expression, "dims": dims, "rows": rows} | expected)
    document = {"noise": NOISE_VARIANCE, "x": x.T.tolist(), "y": list(y), "new": test_x.T.tolist(), "cases": cases}
    Path(__file__).with_name("sklearn.json").write_text(json.dumps(document) + "\n")


if __name__ == "__main__":
    main()
