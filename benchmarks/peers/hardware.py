"""The machine's peak FLOP rate and memory bandwidth, and the times of whole fits through the C++ interface."""

import json

from common import run_benchmark, run_program
from threadpoolctl import threadpool_info


def main() -> None:
    dgemm = run_benchmark("dgemm/4000")
    context = dgemm["context"]
    print(f"{context['threads']} threads, {context['simd']}, BLAS for {context['blas_core']}")
    print("NumPy's BLAS is for", *(pool["architecture"] for pool in threadpool_info() if "architecture" in pool))
    print(f"dgemm: {dgemm['flops'] / 1e9:.0f} GFLOP/s; memory: {run_benchmark('triad')['bytes'] / 1e9:.1f} GB/s")
    output = run_program("posterium_benchmarks", "--benchmark_filter=^fit_and_predict/", "--benchmark_format=json")
    for record in json.loads(output)["benchmarks"]:
        _, family, rows, dims, _ = record["name"].split("/")
        print(f"{family}, {rows} x {dims}, a fit and 1,000 predictions in memory: {record['real_time']:.3f} s")
    for step_count, task_count in ((10, 10), (500, 3000)):
        seconds = run_benchmark(f"fit_and_predict_tasks/{step_count}/{task_count}")["real_time"]
        print(f"np, {step_count} steps and the predictions of {task_count} tasks in memory: {seconds:.3f} s")


if __name__ == "__main__":
    main()
