"""GPyTorch's exact GP, for any kernel."""

import gpytorch
import torch
from common import Array, Dataset, Prediction


class ExactModel(gpytorch.models.ExactGP):
    def __init__(
        self, train: Dataset, kernel: gpytorch.kernels.Kernel, dtype: torch.dtype = torch.float64, device: str = "cpu"
    ) -> None:
        x, y = torch.tensor(train.x, dtype=dtype, device=device), torch.tensor(train.y, dtype=dtype, device=device)
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(kernel)
        self.to(device, dtype)

    def forward(self, x: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    def compute_loss_and_gradient(self) -> torch.Tensor:
        """Returns the negative log marginal likelihood per row, and stores its gradient in the parameters."""
        self.zero_grad()
        marginal_likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self)
        loss = -marginal_likelihood(self(*self.train_inputs), self.train_targets)
        loss.backward()
        return loss.detach()

    def predict_targets(self, test_x: Array, *, uses_lanczos: bool = True) -> Prediction:
        self.eval()
        with torch.no_grad(), gpytorch.settings.fast_pred_var(uses_lanczos):
            predictive = self.likelihood(self(torch.tensor(test_x).to(self.train_targets)))
            return Prediction(predictive.mean.cpu().numpy(), predictive.stddev.cpu().numpy())
