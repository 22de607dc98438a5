"""Accuracy and abstention rates of Bayesian networks and neural processes. Arguments select the experiments."""

import io
import sys
import tempfile
from collections.abc import Callable
from functools import partial

import pandas as pd
from common import JsonObject, find_data, find_image_files, fit_model, run_program, run_subcommand

FASHION_MNIST_DIRECTORY = "/usr/share/datasets/fashion-mnist"
MNIST_OPTIONS: dict[str, tuple[object, ...]] = {
    "default": (),
    "longer": ("--epochs", 20, "--shift", 2, "--kl-weight", 0.3),
    "point": ("--estimator", "point"),
}


def format_test_scores(summary: JsonObject) -> str:
    return ", ".join(f"{key} {value:.4f}" for key, value in summary["test"].items() if isinstance(value, float))


def evaluate_mnist(label: str) -> None:
    """Trains with MNIST_OPTIONS[label], and measures the abstention rate on out-of-distribution letters."""
    if not (
        (mnist := find_image_files("mnist")) and (letters := find_data("emnist-letters/test-images-idx3-ubyte.gz"))
    ):
        return
    with tempfile.NamedTemporaryFile(suffix=".h5") as model_file:
        model_path = model_file.name
        arguments = (*mnist.make_train_test_arguments(), *MNIST_OPTIONS[label], "-o", model_path)
        scores = format_test_scores(fit_model(*arguments, family="bnn", ranks=2))
        abstention_rate = run_subcommand("score", model_path, letters)["abstained"]
        print(f"mnist, {label}: {scores}; abstention on letters {abstention_rate:.4f}")
        # The published result sets the threshold on the test digits, which the program's default does not do.
        output = run_program("posterium", "predict", model_path, mnist.test_images, "--quiet")
        threshold = ("--abstain-above", pd.read_csv(io.StringIO(output))["uncertainty"].quantile(0.975))
        digit_scores = run_subcommand("score", model_path, mnist.test_images, "--labels", mnist.test_labels, *threshold)
        abstention_rate = run_subcommand("score", model_path, letters, *threshold)["abstained"]
        print(
            f"  abstaining on 2.5% of the test digits: kept_accuracy {digit_scores['kept_accuracy']:.4f};",
            f"abstention on letters {abstention_rate:.4f}",
        )


def evaluate_fashion_mnist() -> None:
    if files := find_image_files(FASHION_MNIST_DIRECTORY):
        print(f"fashion: {format_test_scores(fit_model(*files.make_train_test_arguments(), family='bnn', ranks=2))}")


def evaluate_tabular_regression() -> None:
    for name in ("concrete", "energy"):
        if (train_path := find_data(f"{name}/train.csv")) and (test_path := find_data(f"{name}/test.csv")):
            print(f"{name}: {format_test_scores(fit_model(train_path, '--test', test_path, family='bnn', ranks=2))}")


def compare_widths() -> None:
    """Compares networks of one hidden layer with their infinite-width limit."""
    if mnist := find_image_files("mnist"):
        arguments = (*mnist.make_train_test_arguments(), "--rows", 5000)
        print(f"nngp of depth 1: {fit_model(*arguments, '--depth', 1, family='nngp')['test']['accuracy']}")
        for width in (16, 64, 256, 1024):
            options = ("--layers", f"dense:{width}", "--estimator", "point", "--epochs", 30, "--validation", 0)
            print(f"width {width}: {fit_model(*arguments, *options, family='bnn')['test']['accuracy']}")


def evaluate_generated_tasks() -> None:
    for variant in ("cnp", "np", "anp", "tnp"):
        min_std = () if variant == "tnp" else ("--min-std", 0.1)
        with tempfile.NamedTemporaryFile(suffix=".h5") as model_file:
            fit_model("gp:rbf", "--variant", variant, *min_std, "--steps", 100_000, "-o", model_file.name, family="np")
            print(f"{variant}: {run_subcommand('score', model_file.name, '--tasks', 10_000)['log_likelihood']:.3f}")


def evaluate_real_tasks() -> None:
    if path := find_data("precipitation/all.csv.gz"):
        summary = fit_model(
            path, "--task", "longitude", "--features", "day", "--holdout", 0.2, "--steps", 2000, family="np"
        )
        print(f"precipitation by station: {format_test_scores(summary)}")
    if mnist := find_image_files("mnist"):
        options = ("--rows", 20_000, "--holdout", 0.02, "--variant", "cnp", "--min-std", 20, "--learning-rate", 0.001)
        print(f"mnist completion: {format_test_scores(fit_model(mnist.train_images, *options, family='np'))}")


def main() -> None:
    experiments: dict[str, Callable[[], None]] = {
        **{label: partial(evaluate_mnist, label) for label in MNIST_OPTIONS},
        "fashion": evaluate_fashion_mnist,
        "tables": evaluate_tabular_regression,
        "widths": compare_widths,
        "tasks": evaluate_real_tasks,
        "generated": evaluate_generated_tasks,
    }
    for label in sys.argv[1:] or experiments:
        experiments[label]()
        sys.stdout.flush()


if __name__ == "__main__":
    main()
