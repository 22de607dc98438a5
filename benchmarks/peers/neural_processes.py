"""Training speed of the four neural processes on generated RBF tasks, against the same architectures in PyTorch."""

import math
from itertools import pairwise

import torch
from common import fit_model, print_timing, time_call
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn import functional

TASK_COUNT, WIDTH, LATENT_SAMPLE_COUNT = 16, 128, 4


def make_mlp(*widths: int) -> nn.Module:
    return nn.Sequential(*[module for shape in pairwise(widths) for module in (nn.Linear(*shape), nn.ReLU())][:-1])


def sample_tasks() -> tuple[Tensor, int]:
    """Returns (x, y) pairs of shape (TASK_COUNT, points, 2), and the number of leading pairs that are context."""
    context_count = int(torch.randint(3, 47, ()))
    point_count = context_count + int(torch.randint(3, 50 - context_count, ()))
    x = 4 * torch.rand(TASK_COUNT, point_count, 1) - 2
    lengthscale, amplitude = 0.1 + 0.5 * torch.rand(TASK_COUNT, 1, 1), 0.1 + 0.9 * torch.rand(TASK_COUNT, 1, 1)
    covariance = amplitude**2 * torch.exp(-0.5 * ((x - x.mT) / lengthscale) ** 2) + 4e-4 * torch.eye(point_count)
    return torch.cat([x, torch.linalg.cholesky(covariance) @ torch.randn_like(x)], -1), context_count


class AttentionBlock(nn.Module):
    def __init__(self, width: int, head_count: int, *, is_transformer: bool) -> None:
        super().__init__()
        self.head_count, self.is_transformer = head_count, is_transformer
        # Query, key, value and output projections.
        self.projections = nn.ModuleList(nn.Linear(width, width, bias=is_transformer) for _ in range(4))
        self.feed_forward = (
            make_mlp(width, 2 * width, width) if is_transformer else nn.Sequential(nn.Linear(width, width), nn.ReLU())
        )
        self.attention_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        projected = [project(x) for project, x in zip(self.projections, (queries, keys, values), strict=False)]
        heads = [x.unflatten(-1, (self.head_count, -1)).transpose(1, 2) for x in projected]
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = queries + self.projections[3](attended) if self.is_transformer else projected[0] + attended
        x = self.attention_norm(x)
        return self.output_norm(x + self.feed_forward(x))


class PoolingEncoder(nn.Module):
    def __init__(self, output_width: int) -> None:
        super().__init__()
        self.point_mlp, self.set_mlp = make_mlp(2, *[WIDTH] * 4), make_mlp(WIDTH, WIDTH, output_width)

    def forward(self, pairs: Tensor) -> Tensor:
        return self.set_mlp(self.point_mlp(pairs).mean(1, keepdim=True))


def compute_log_density(outputs: Tensor, y: Tensor) -> Tensor:
    std = 0.1 + 0.9 * functional.softplus(outputs[..., 1:])
    return Normal(outputs[..., :1], std, validate_args=False).log_prob(y)


class NeuralProcess(nn.Module):
    """The variants cnp, np and anp. forward returns the loss."""

    def __init__(self, variant: str) -> None:
        super().__init__()
        self.variant = variant
        # For cnp this is a second deterministic encoder; otherwise it parameterizes the latent distribution.
        self.global_encoder = PoolingEncoder(WIDTH if variant == "cnp" else 2 * WIDTH)
        self.decoder = make_mlp(1 + 2 * WIDTH, WIDTH, WIDTH, 2)
        if variant == "anp":
            self.value_mlp, self.key_mlp = make_mlp(2, WIDTH, WIDTH), make_mlp(1, WIDTH, WIDTH)
            self.self_attention = AttentionBlock(WIDTH, 8, is_transformer=False)
            self.cross_attention = AttentionBlock(WIDTH, 8, is_transformer=False)
        else:
            self.deterministic_encoder = PoolingEncoder(WIDTH)

    def encode_latent(self, pairs: Tensor) -> Normal:
        mean, raw_std = self.global_encoder(pairs).chunk(2, -1)
        return Normal(mean, 0.1 + 0.9 * raw_std.sigmoid(), validate_args=False)

    def forward(self, pairs: Tensor, context_count: int) -> Tensor:
        x, y, context = pairs[..., :1], pairs[..., 1:], pairs[:, :context_count]
        point_count = x.shape[1]
        if self.variant == "anp":
            values, queries = self.value_mlp(context), self.key_mlp(x)
            values = self.self_attention(values, values, values)
            representation = self.cross_attention(queries, queries[:, :context_count], values)
        else:
            representation = self.deterministic_encoder(context).expand(-1, point_count, -1)
        features = torch.cat([x, representation], -1)
        if self.variant == "cnp":
            outputs = self.decoder(torch.cat([features, self.global_encoder(context).expand_as(representation)], -1))
            return -compute_log_density(outputs, y).mean()
        posterior = self.encode_latent(pairs)
        z = posterior.rsample((LATENT_SAMPLE_COUNT,))
        features = features.expand(LATENT_SAMPLE_COUNT, -1, -1, -1)
        outputs = self.decoder(torch.cat([features, z.expand(-1, -1, point_count, -1)], -1))
        log_ratios = self.encode_latent(context).log_prob(z) - posterior.log_prob(z)
        log_weights = compute_log_density(outputs, y).sum((2, 3)) + log_ratios.sum((2, 3))
        return -(log_weights.logsumexp(0) - math.log(LATENT_SAMPLE_COUNT)).mean() / point_count


class TransformerNeuralProcess(nn.Module):
    """The variant tnp. forward returns the loss."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = make_mlp(2, *[64] * 4), make_mlp(64, 128, 2)
        self.blocks = nn.ModuleList(AttentionBlock(64, 4, is_transformer=True) for _ in range(6))

    def forward(self, pairs: Tensor, context_count: int) -> Tensor:
        masked_targets = pairs[:, context_count:] * torch.tensor([1.0, 0.0])
        tokens = self.embedding(torch.cat([pairs[:, :context_count], masked_targets], 1))
        for block in self.blocks:
            tokens = block(tokens, tokens[:, :context_count], tokens[:, :context_count])
        return -compute_log_density(self.head(tokens[:, context_count:]), pairs[:, context_count:, 1:]).mean()


def time_peer(model: nn.Module, step_count: int) -> float:
    """Returns the mean seconds of step_count training steps, after five warm-up steps."""
    optimizer = torch.optim.Adam(model.parameters(), 5e-4, fused=True)

    def run_steps(count: int) -> None:
        for _ in range(count):
            optimizer.zero_grad()
            model(*sample_tasks()).backward()
            optimizer.step()

    run_steps(5)
    return time_call(lambda: run_steps(step_count))[0] / step_count


def main() -> None:
    torch.manual_seed(0)
    for variant in ("cnp", "np", "anp", "tnp"):
        arguments = ("gp:rbf", "--variant", variant, "--min-std", 0.1)
        seconds = 1000 * fit_model(*arguments, "--steps", 300, family="np")["step_seconds"]
        print(f"{variant}, 1000 steps of {TASK_COUNT} tasks")
        print_timing("Posterium", seconds, seconds)
        peer = TransformerNeuralProcess() if variant == "tnp" else NeuralProcess(variant)
        print_timing("PyTorch", 1000 * time_peer(peer, 150), seconds)
        serial_seconds, parallel_seconds = (
            fit_model(*arguments, "--steps", 40, "--batch", 64, family="np", ranks=ranks, threads=1)["step_seconds"]
            for ranks in (1, 2)
        )
        speedup = serial_seconds / parallel_seconds
        print(f"  64 tasks, one thread per rank: two ranks are {speedup:.2f}x as fast as one", flush=True)


if __name__ == "__main__":
    main()
