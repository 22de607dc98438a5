"""CSV parsing speed against pandas and pyarrow, and the peak memory of a prediction of 10 million rows."""

import tempfile
from pathlib import Path

import pandas as pd
from common import fit_model, generate_csv, print_timing, run_subcommand, time_call
from pyarrow import csv


def compare_parsers(directory: Path) -> None:
    path = generate_csv(directory, 500_000, 8)
    seconds = min(fit_model(path, "--dry-run", "--solver", "cg")["phases"]["read"]["slowest"] for _ in range(3))
    print(f"500,000 rows of 9 columns, {path.stat().st_size / 1e6:.0f} MB")
    print_timing("Posterium", seconds, seconds)
    print_timing("pandas", time_call(lambda: pd.read_csv(path), repeat_count=2)[0], seconds)
    print_timing("pandas, C engine", time_call(lambda: pd.read_csv(path, engine="c"))[0], seconds)
    print_timing("pyarrow", time_call(lambda: csv.read_csv(path), repeat_count=3)[0], seconds)


def measure_streaming_prediction(directory: Path) -> None:
    model_path, test_path = directory / "model.h5", directory / "test.csv"
    train_path = generate_csv(directory, 250_000, 1, "--lengthscale", 0.001)
    fit_model(train_path, "--solver", "ski", "--kernel", "rbf", "-o", model_path)
    header, body = train_path.read_text().split("\n", 1)
    with test_path.open("w") as file:
        file.writelines([header + "\n", *[body] * 40])
    summary = run_subcommand("predict", model_path, test_path, "-o", directory / "predictions.csv", ranks=2)
    print(
        f"ski, {summary['rows']} rows, CSV to CSV: {summary['seconds']:.1f} s,",
        f"{summary['peak_memory_mb']:.0f} MB per rank",
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory_name:
        compare_parsers(Path(directory_name))
        measure_streaming_prediction(Path(directory_name))


if __name__ == "__main__":
    main()
