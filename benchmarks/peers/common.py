"""Helpers that run Posterium, time its peers and print the comparisons."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

BINARY_DIRECTORY = Path(os.environ.get("POSTERIUM_BIN", Path(__file__).parents[2] / "build/release/bin"))
T = TypeVar("T")
Array = NDArray[Any]
JsonObject = dict[str, Any]


@dataclass
class Dataset:
    """Inputs x of shape (rows, dims), and targets y with the same number of rows."""

    x: Array
    y: Array

    @staticmethod
    def read_csv(path: Path, max_rows: int | None = None) -> "Dataset":
        """Reads a table whose last column is the target."""
        values = pd.read_csv(path, nrows=max_rows, float_precision="round_trip").to_numpy(dtype=float)
        return Dataset(np.ascontiguousarray(values[:, :-1]), values[:, -1].copy())

    def standardize_by(self, reference: "Dataset") -> "Dataset":
        """Returns a copy that is centered by the means of reference and scaled by its standard deviations."""
        x_std = np.where(reference.x.std(0) > 0, reference.x.std(0), 1)
        return Dataset((self.x - reference.x.mean(0)) / x_std, (self.y - reference.y.mean()) / reference.y.std())


@dataclass
class Prediction:
    """A Gaussian predictive distribution for each test row."""

    mean: Array
    std: Array

    def undo_standardization(self, reference: Dataset) -> "Prediction":
        """Converts a prediction of standardized targets to the units of reference.y."""
        return Prediction(self.mean * reference.y.std() + reference.y.mean(), self.std * reference.y.std())

    def compute_scores(self, targets: Array) -> dict[str, float]:
        z = (targets - self.mean) / self.std
        return {
            "rmse": float(np.sqrt(np.mean((targets - self.mean) ** 2))),
            "nll": float(np.mean(z**2 / 2 + np.log(self.std * np.sqrt(2 * np.pi)))),
            "coverage95": float(np.mean(np.abs(z) < 1.96)),
        }


@dataclass
class ImageFiles:
    """The four IDX files of an image data set, in the alphabetical order of their file names."""

    test_images: Path
    test_labels: Path
    train_images: Path
    train_labels: Path

    def make_train_arguments(self) -> tuple[object, ...]:
        return self.train_images, "--labels", self.train_labels

    def make_train_test_arguments(self) -> tuple[object, ...]:
        return *self.make_train_arguments(), "--test", self.test_images, "--test-labels", self.test_labels


def find_data(name: str) -> Path | None:
    """Returns $POSTERIUM_DATA/name. If that does not exist, prints a notice and returns None."""
    path = Path(os.environ.get("POSTERIUM_DATA", "")) / name
    if not path.exists():
        print(f"skipped: {name} is not under $POSTERIUM_DATA")
        return None
    return path


def find_image_files(name: str) -> ImageFiles | None:
    directory = find_data(name)
    return ImageFiles(*sorted(directory.glob("*ubyte.gz"))) if directory else None


def select_peers(peers: Mapping[str, T]) -> dict[str, T]:
    """Returns the peers that the command line names, or all of them if it has no arguments."""
    return {label: peer for label, peer in peers.items() if label in sys.argv or len(sys.argv) == 1}


def time_call(function: Callable[[], T], repeat_count: int = 1) -> tuple[float, T]:
    """Calls function repeat_count times, and returns the wall time in seconds and the result of the fastest call."""

    def time_once() -> tuple[float, T]:
        start = time.perf_counter()
        result = function()
        return time.perf_counter() - start, result

    return min((time_once() for _ in range(repeat_count)), key=lambda timing: timing[0])


def run_program(program: str, *arguments: object, ranks: int = 1, threads: int | None = None) -> str:
    """Runs a program of BINARY_DIRECTORY, and returns its standard output."""
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    if ranks > len(os.sched_getaffinity(0)):
        launcher += ["--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
    command = [*launcher, str(BINARY_DIRECTORY / program), *map(str, arguments)]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def generate_csv(directory: Path, rows: int, dims: int, *options: object) -> Path:
    path = directory / f"generated-{rows}-{dims}{''.join(map(str, options))}.csv"
    run_program("posterium", "generate", "--rows", rows, "--dims", dims, *options, "-o", path)
    return path


def run_subcommand(*arguments: object, ranks: int = 1, threads: int | None = None) -> JsonObject:
    """Runs `posterium` with arguments, and returns its JSON summary."""
    output = run_program("posterium", *arguments, "--json", "--quiet", ranks=ranks, threads=threads)
    summary: JsonObject = json.loads(output)
    return summary


def fit_model(*arguments: object, family: str = "gp", ranks: int = 1, threads: int | None = None) -> JsonObject:
    """Runs `posterium fit`, and returns its JSON summary."""
    return run_subcommand("fit", family, *arguments, ranks=ranks, threads=threads)


def time_fit(
    *arguments: object, family: str = "gp", ranks: int = 1, threads: int | None = None, repeat_count: int = 1
) -> tuple[float, JsonObject]:
    """Returns the wall time of the whole `posterium fit` command and its summary, for the fastest of repeat_count."""
    return time_call(lambda: fit_model(*arguments, family=family, ranks=ranks, threads=threads), repeat_count)


def run_benchmark(name: str, ranks: int = 1, threads: int | None = None) -> JsonObject:
    """Runs a C++ benchmark three times, and returns the record of the fastest run with the report's context."""
    options = (f"--benchmark_filter=^{name}/", "--benchmark_format=json", "--benchmark_repetitions=3")
    report = json.loads(run_program("posterium_benchmarks", *options, ranks=ranks, threads=threads))
    records: list[JsonObject] = [record for record in report["benchmarks"] if record["run_type"] == "iteration"]
    return min(records, key=lambda record: record["real_time"]) | {"context": report["context"]}


def format_scores(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {scores[name]:.4g}" for name in ("rmse", "nll", "coverage95"))


def print_timing(label: str, seconds: float, baseline_seconds: float, detail: str = "") -> None:
    """Prints one row of a comparison: seconds, and its ratio to baseline_seconds."""
    print(f"  {label:<28}{seconds:9.3f} s {seconds / baseline_seconds:7.1f}x   {detail}", flush=True)
