import numpy as np
import pytest

from finalsay.errors import InvalidInput
from finalsay.program import read_program
from finalsay.simulation.design import StudyDesign, compute_max_cohort_size, split_cohorts
from finalsay.simulation.fitting import EncodedTable
from finalsay.simulation.results import DrawSummary
from finalsay.simulation.study import run_study
from finalsay.simulation.worker_pool import WorkerPool
from finalsay.tabular.labelled import LabelledTable, read_labelled
from tests.support.models import make_loans_program, simulate_loans
from tests.support.prerequisites import get_shared_path

FEATURES, OUTCOME, GROUPS = simulate_loans(3000)
TABLE = LabelledTable(FEATURES, GROUPS, OUTCOME, [])

# Selection rate, n, and the AUCs of Table 1: initial, without error, modal with error.
PAPER = {
    "parole": (0.15, 2000, 0.71, 0.65, 0.71),
    "credit": (0.60, 8160, 0.77, 0.68, 0.76),
    "admission": (0.10, 1860, 0.77, 0.60, 0.76),
}


def run_small_study(program=None, table=TABLE, jobs=1, **design):
    design = StudyDesign(**{"selection_rate": 0.2, "draws": 4} | design)
    return run_study(program or make_loans_program(), table, design, WorkerPool(jobs))


@pytest.fixture
def fits(monkeypatch):
    """The training rows and scoring rows of each fitted model, in order."""
    calls, predict = [], EncodedTable.fit_and_predict

    def record_call(self, training_rows, scoring_rows):
        calls.append((training_rows, scoring_rows))
        return predict(self, training_rows, scoring_rows)

    monkeypatch.setattr(EncodedTable, "fit_and_predict", record_call)
    return calls


@pytest.mark.parametrize(("draws", "folds"), [(3, 2), pytest.param(40, 10, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", PAPER)
def test_five_splits_reproduce_the_papers_table(name, draws, folds, monkeypatch):
    monkeypatch.setattr("finalsay.simulation.study._FOLD_COUNT", folds)
    rate, size, initial, _, with_error = PAPER[name]
    program = read_program(get_shared_path(f"data/{name}.toml"))
    table = read_labelled(get_shared_path(f"data/{name}.csv"), program)
    splits = [
        run_small_study(program, table, selection_rate=rate, size=size, draws=draws, seed=seed)
        for seed in range(5)
    ]
    mean_initial, mean_without_error, mode, low, naive = np.mean(
        [
            (
                split.auc_initial,
                split.auc_without_error,
                split.auc_with_error.mode,
                split.auc_with_error.low,
                split.auc_naive,
            )
            for split in splits
        ],
        axis=0,
    )
    print(
        f"{name}: {mean_initial:.3f} {mean_without_error:.3f} low {low:.3f} mode {mode:.3f} naive "
        f"{naive:.3f}"
    )
    assert mean_initial == pytest.approx(initial, abs=0.025)
    assert mode == pytest.approx(with_error, abs=0.025)
    assert mean_without_error < min(mean_initial, mode, naive) - 0.03


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.15, 0.6, 0.999])
def test_the_default_size_is_the_largest_whose_cohorts_fit(rate):
    size = compute_max_cohort_size(100_003, rate)
    split = split_cohorts(np.arange(100_003), size, rate)
    assert len({*split.before, *split.held_out, *split.after}) == 2 * size + round(size / rate)
    assert (size + 1) * (2 + 1 / rate) > 100_003


def test_training_sets_have_equal_size_and_exclude_evaluation_rows(fits):
    result = run_small_study(size=400)
    (before, _), (selected, held_out), *draws = fits[:6]
    assert result.overrides == 48
    for rows, _ in draws:
        assert len(set(rows)) == len(before) == len(selected) == 400
        assert len(set(rows) - set(selected)) == 48
        assert not set(rows) & {*before, *held_out}
    assert len({frozenset(rows) for rows, _ in draws}) == 4
    assert len(fits[-1][0]) + len(fits[-1][1]) == 500
    assert all(not set(trained_on) & set(scored) for trained_on, scored in fits)


@pytest.mark.parametrize(("name", "value", "cell"), [("sex", "f", "f"), ("owner", "true", True)])
def test_subgroup_overrides_come_only_from_the_subgroup(fits, name, value, cell):
    result = run_small_study(subgroup=(name, value))
    overridden = np.setdiff1d(fits[2][0], fits[1][0])
    assert len(overridden) == result.overrides > 0
    assert set(FEATURES.hstack(GROUPS)[name][overridden]) == {cell}


@pytest.mark.parametrize(
    ("grants", "observed", "low_risk"),
    [("low", "granted", True), ("high", "granted", False), ("high", "denied", True)],
)
def test_the_selected_end_is_the_one_whose_outcomes_are_seen(fits, grants, observed, low_risk):
    result = run_small_study(make_loans_program(grants=[grants], outcome={"observed": observed}))
    assert (OUTCOME[fits[1][0]].mean() < OUTCOME.mean()) == low_risk
    assert (result.outcome_rates[0].initial < result.outcome_rates[-1].initial) == low_risk


def test_results_do_not_depend_on_the_number_of_workers():
    assert (
        run_small_study(draws=12, jobs=2)
        == run_small_study(draws=12)
        != run_small_study(draws=12, seed=1)
    )


def test_no_overrides_give_the_model_without_error():
    result = run_small_study(override_rate=0)
    assert result.auc_with_error.draws == [result.auc_without_error] * 4
    assert result.delong["with_error_vs_without_error"].p_value is None


def test_selected_cases_with_one_outcome_give_an_auc_of_one_half():
    result = run_small_study(
        table=LabelledTable(FEATURES, GROUPS, FEATURES["age"].to_numpy() < 30, [])
    )
    assert result.auc_without_error == 0.5
    assert "one outcome" in result.notes[0]


def test_the_mode_is_where_draws_are_densest():
    draws = np.concatenate([np.linspace(0.5, 0.7, 60), np.linspace(0.74, 0.76, 40)])
    summary = DrawSummary.from_draws(draws)
    assert summary.median < 0.7 < summary.mode < summary.high


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"selection_rate": 15}, "such as 0.15"),
        ({"selection_rate": float("nan")}, "such as 0.15"),
        ({"selection_rate": 0.01}, "needs 5,100 rows"),
        ({"size": 2000}, "at most 428"),
        ({"draws": 0}, "--draws"),
        ({"override_rate": 0.9}, "at most 0.25"),
        ({"subgroup": ("sexx", "f")}, "Did you mean 'sex'"),
        ({"subgroup": ("sex", "x")}, "No case has"),
        ({"jobs": 0}, "--jobs"),
    ],
)
def test_an_invalid_design_is_rejected_with_the_valid_range(design, message):
    with pytest.raises(InvalidInput, match=message):
        run_small_study(**design)
