"""Results, MPI traffic and memory at 4, 16 and 64 ranks. The ranks are oversubscribed, so no time is reported."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import BINARY_DIRECTORY, JsonObject, run_program

MCA_PARAMETERS: dict[str, object] = {
    "rmaps_base_oversubscribe": 1,
    "hwloc_base_binding_policy": "none",
    "mpi_yield_when_idle": 1,
    "pml": "ob1,monitoring",
    "pml_monitoring_enable": 2,
    "pml_monitoring_enable_output": 3,
}
FIXED_KERNEL = "--no-optimize --noise 0.01 --kernel"
# Each value has the row count, the input dimension, and the model family with its options.
WORKLOADS: dict[str, tuple[int, int, str]] = {
    "cholesky": (8000, 2, f"gp {FIXED_KERNEL} matern32(lengthscale=0.3) --solver cholesky"),
    "cg": (20_000, 2, f"gp {FIXED_KERNEL} matern32(lengthscale=0.3) --solver cg"),
    "cg8": (20_000, 8, f"gp {FIXED_KERNEL} matern32(lengthscale=1) --solver cg"),
    "vecchia": (1_000_000, 2, f"gp {FIXED_KERNEL} matern12(lengthscale=0.3) --solver vecchia --landmarks 0"),
    "ski": (1_000_000, 2, f"gp {FIXED_KERNEL} rbf(lengthscale=0.003) --solver ski --landmarks 0"),
    "bnn": (20_480, 8, "bnn --layers dense:256,dense:256 --epochs 1 --batch 1024 --validation 0"),
    "np": (0, 0, "np --variant cnp --steps 20 --batch 64"),
}


def read_traffic(profile_path: Path) -> tuple[int, int]:
    """Returns the bytes and messages that one rank sent, from its profile of OpenMPI's monitoring component."""
    records = [line.split() for line in profile_path.read_text().splitlines() if line.startswith(("E\t", "I\t"))]
    return sum(int(record[3]) for record in records), sum(int(record[5]) for record in records)


def run_monitored_fit(directory: Path, ranks: int, *arguments: object) -> tuple[JsonObject, list[tuple[int, int]]]:
    """Returns the summary of a fit, and the bytes and messages that each rank sent."""
    parameters = MCA_PARAMETERS | {"pml_monitoring_filename": directory / "traffic"}
    environment = os.environ | {f"OMPI_MCA_{key}": str(value) for key, value in parameters.items()}
    program = BINARY_DIRECTORY / "posterium"
    command = ["mpirun", "-n", ranks, program, "fit", *arguments, "--threads", 1, "--json", "--quiet"]
    output = subprocess.run(list(map(str, command)), env=environment, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output), [read_traffic(directory / f"traffic.{rank}.prof") for rank in range(ranks)]


def main() -> None:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        data_path = directory / "data.npy"
        run_program("posterium", "generate", "--rows", 100, "-o", data_path)
        idle_arguments = ("gp", data_path, *FIXED_KERNEL.split(), "rbf")
        idle_mb_by_ranks = {
            ranks: run_monitored_fit(directory, ranks, *idle_arguments)[0]["peak_memory_mb"] for ranks in (4, 16, 64)
        }
        print(f"idle MB: {idle_mb_by_ranks}")
        for label in sys.argv[1:] or WORKLOADS:
            rows, dims, arguments = WORKLOADS[label]
            family, *options = arguments.split()
            if rows:
                run_program("posterium", "generate", "--rows", rows, "--dims", dims, "--quiet", "-o", data_path)
            for ranks, idle_mb in idle_mb_by_ranks.items():
                summary, traffic = run_monitored_fit(
                    directory, ranks, family, data_path if rows else "gp:rbf", *options
                )
                byte_counts, message_counts = zip(*traffic, strict=True)
                objective = summary.get("log_marginal_likelihood", summary.get("loss"))
                median_bytes = statistics.median(byte_counts)
                print(
                    f"{label} {ranks}: objective {objective:.9g},",
                    f"{summary['peak_memory_mb'] - idle_mb:.1f} MB above idle,",
                    f"sent {median_bytes / 1e6:.3g} MB (max {max(byte_counts) / median_bytes:.2f}x)",
                    f"in {statistics.median(message_counts):.0f} messages",
                    flush=True,
                )


if __name__ == "__main__":
    main()
