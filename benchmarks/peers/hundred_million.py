"""Fits 10 and 100 million rows of a GP on the unit square, with lengthscale 1/220. Takes a scratch directory."""

import sys
from pathlib import Path

import h5py
import numpy as np
from common import time_fit
from scipy import fft, ndimage

LENGTHSCALE, NOISE_VARIANCE = 1 / 220, 0.01
CHUNK_ROWS = 10**6


def write_dataset(path: Path, rows: int) -> None:
    """Samples the GP on a periodic grid, and writes noisy observations at uniformly random points.

    The grid has 28 nodes per lengthscale, so the error of linear interpolation is negligible.
    """
    rng = np.random.default_rng(0)
    node_count, period = 6400, 1.04
    frequencies = fft.fftfreq(node_count, period / node_count), fft.rfftfreq(node_count, period / node_count)
    exponents = np.add.outer(*((2 * np.pi * LENGTHSCALE * axis) ** 2 for axis in frequencies))
    field = fft.irfft2(fft.rfft2(rng.normal(size=(node_count, node_count))) * np.exp(-exponents / 4))
    field /= field.std()
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("data", (rows, 3), "f8")
        for first_row in range(0, rows, CHUNK_ROWS):
            x = rng.random((CHUNK_ROWS, 2))
            y = ndimage.map_coordinates(field, x.T * node_count / period, order=1)
            y += rng.normal(0, NOISE_VARIANCE**0.5, CHUNK_ROWS)
            dataset[first_row : first_row + CHUNK_ROWS] = np.column_stack([x, y])


def main() -> None:
    path = Path(sys.argv[1]) / "hundred_million.h5"
    if not path.exists():
        write_dataset(path, 10**8)
    print(f"True hyperparameters: lengthscale {LENGTHSCALE:.6f}, noise {NOISE_VARIANCE}")
    for rows, ranks in ((10**7, 1), (10**8, 1), (10**8, 2)):
        seconds, summary = time_fit(path, "--rows", rows, "--kernel", "rbf", "--solver", "ski", ranks=ranks, threads=1)
        print(f"{rows} rows, {ranks} ranks: {seconds:.1f} s, {summary['peak_memory_mb']:.0f} MB per rank")
        print(f"  grid {summary['accuracy']['grid']}, {summary['kernel']}, noise {summary['noise']:.6f}", flush=True)


if __name__ == "__main__":
    main()
