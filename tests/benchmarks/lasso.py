"""Compare the lasso with R's glmnet on the simulated pilot, in CPU seconds on one core.

    taskset -c 0 python tests/benchmarks/lasso.py ../shared/data/pilot.parquet [--skip-folds]

Needs Rscript and glmnet (Debian: r-cran-glmnet). cv.glmnet takes about three minutes.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import polars as pl

from finalsay.stats.design_matrix import build_design_matrix
from finalsay.stats.lasso import LassoProblem
from finalsay.stats.lasso_path import FOLD_COUNT, minimize_cv_deviance, select_first_features


def find_first_seven_features(features, levels):
    design = build_design_matrix(features)
    names = [column.feature for column in design.columns]
    return " ".join(
        select_first_features(LassoProblem(design.values, levels, 3), names, 7).entry_penalties
    )


def cross_validate(features, levels):
    problem = LassoProblem(build_design_matrix(features).values, levels, 3, fold_count=FOLD_COUNT)
    fit = minimize_cv_deviance(problem)
    kept_count = len(problem.list_active_columns(fit.coefficients))
    return f"{kept_count} {fit.penalty:.6g} {fit.deviance:.7g}"


def compare_with_glmnet(fit_function, peer_task, features, levels):
    """Print the CPU time and result of `fit_function`, and of glmnet's `peer_task`."""
    started = time.process_time()
    result = fit_function(features, levels.to_numpy())
    seconds = time.process_time() - started
    with tempfile.TemporaryDirectory() as directory:
        table_path = Path(directory) / "pilot.csv"
        levels.to_frame().hstack(features).write_csv(table_path)
        command = ["Rscript", Path(__file__).with_suffix(".R"), table_path, peer_task]
        peer_seconds, *peer_result = subprocess.check_output(command, text=True).split()
    ratio = float(peer_seconds) / seconds
    print(
        f"{fit_function.__name__}: {seconds:.2f} s, glmnet {float(peer_seconds):.1f} s, "
        f"{ratio:.1f}x"
    )
    print(
        f"  finalsay: {result}" + (f"\n  glmnet:   {' '.join(peer_result)}" if peer_result else "")
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pilot", type=Path)
    parser.add_argument("--skip-folds", action="store_true")
    arguments = parser.parse_args()
    pilot = pl.read_parquet(arguments.pilot)
    features = pilot.select(pl.col(r"^[nb]\d\d$"))
    levels = pilot["final_level"].replace_strict({"low": 0, "medium": 1, "high": 2})
    compare_with_glmnet(find_first_seven_features, "path", features, levels)
    if not arguments.skip_folds:
        compare_with_glmnet(cross_validate, "folds", features, levels)


if __name__ == "__main__":
    main()
