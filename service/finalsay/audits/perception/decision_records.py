"""Matching of each survey answer to the decisions that it covers."""

import numpy as np
import polars as pl

from finalsay.analytics.staff import StaffRecords
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.discretion import is_supervisor_decision
from finalsay.audits.core.outcomes import classify_outcomes
from finalsay.audits.core.rows import Rows
from finalsay.stats.arrays import Codes
from finalsay.stats.clusters import ClusterDimension

_ANSWER_ID_COLUMN = "position"


def select_counselor_decisions(dataset: AuditDataset) -> Rows:
    """Return the decided rows, except those that a supervisor decided."""
    rows = Rows(dataset)
    return rows.filter((rows["final_level"] >= 0) & ~is_supervisor_decision(rows))


def tabulate_decisions(rows: Rows, staff: StaffRecords) -> pl.DataFrame:
    """Return each decision's counselor, time, office and arm. A per-case arm becomes null."""
    columns = map(rows.get_series, ("decided_at", "arm", "office", "unit"))
    return (
        pl.DataFrame([staff.counselor_indices.gather(rows.index).alias("who"), *columns])
        .with_columns(arm=pl.when(pl.col("unit").ne_missing("case")).then("arm"))
        .with_row_index("row")
    )


def join_decision_records(
    answers: pl.DataFrame, rows: Rows, decisions: pl.DataFrame
) -> tuple[pl.DataFrame, Rows]:
    """Return the answers that cover any decision, and the covered decisions.

    Each answer gains the `arm` and `office` of its latest decision, `actual_change`, bounds on its
    own accuracy (`least`, `most`), and its contribution to the mean accuracy (`lower`, `upper`).
    """
    pairs = _match_answers_to_decisions(answers, decisions.select("row", "who", "decided_at"))
    indices = pairs["row"].to_numpy().astype(np.intp)
    covered = rows.filter(np.bincount(indices, minlength=len(rows)) > 0)
    outcomes = classify_outcomes(rows)
    evidence = outcomes.collect_evidence(outcomes.counted)
    is_correct = (rows["final_positive"] == outcomes.adverse) & outcomes.known
    weights = outcomes.known * (1.0 if evidence.weights is None else evidence.weights)
    blind = rows["blind"] & rows["advice"] & (rows["initial_level"] >= 0)
    row_values = {
        "counted": outcomes.counted,
        "known": outcomes.known,
        "right": is_correct,
        "weight": weights,
        "weight_right": weights * is_correct,
        "advised": rows["advice"],
        "blind": blind,
        "moved": blind & (rows["initial_level"] != rows["final_level"]),
        "truncated": rows["truncated"],
    }
    by_answer = ClusterDimension.from_labels(pairs[_ANSWER_ID_COLUMN].to_numpy())
    sums = pl.DataFrame(
        {name: by_answer.sum_by_cluster(values[indices]) for name, values in row_values.items()}
    )
    counted, known, correct, weight, weight_right = map(
        pl.col, ("counted", "known", "right", "weight", "weight_right")
    )
    least, most = correct / counted, (correct + counted - known) / counted
    if evidence.unobserved is not None:
        lower, upper = least, most
    elif evidence.lottery_label_count:
        # Lottery weights make the mean unbiased, but are too noisy for one counselor's accuracy.
        lower = upper = 0.5 + (weight_right - weight / 2) / counted
    else:
        least = most = lower = upper = weight_right / weight
    figures = {"least": least, "most": most, "lower": lower, "upper": upper}
    figures["actual_change"] = pl.col("moved") / pl.col("blind")
    is_untruncated = pl.col("truncated") == 0
    records = sums.select(
        pl.Series(_ANSWER_ID_COLUMN, by_answer.ids),
        *decisions.select("arm", "office")[
            _find_latest_decisions(by_answer, indices, pairs["decided_at"])
        ],
        pl.col("advised") > 0,
        **{
            name: pl.when(is_untruncated).then(expression).fill_nan(None)
            for name, expression in figures.items()
        },
    )
    joined = answers.join(records, _ANSWER_ID_COLUMN, maintain_order="left")
    # A counselor who never saw the advice cannot report a change caused by it.
    return joined.with_columns(changed=pl.when("advised").then("changed")), covered


def _find_latest_decisions(
    by_answer: ClusterDimension, indices: Codes, decided_at: pl.Series
) -> Codes:
    """Return the row index of each answer's latest decision. Undated decisions sort first."""
    earliest = np.iinfo(np.int64).min
    times = decided_at.to_physical().fill_null(earliest).to_numpy()
    last_time, last_row = (
        np.full(len(by_answer.ids), earliest),
        np.zeros(len(by_answer.ids), np.intp),
    )
    np.maximum.at(last_time, by_answer.codes, times)
    np.maximum.at(last_row, by_answer.codes, indices * (times == last_time[by_answer.codes]))
    return last_row


def _match_answers_to_decisions(answers: pl.DataFrame, decisions: pl.DataFrame) -> pl.DataFrame:
    """Return the pairs of an answer and a decision that it covers.

    A dated answer covers the decisions since the previous answer, and an undated one covers all.
    """
    dated = answers.drop_nulls("answered_at").select("who", "answered_at", _ANSWER_ID_COLUMN)
    dated_pairs = (
        decisions.drop_nulls(["who", "decided_at"])
        .sort("decided_at")
        .join_asof(
            dated.sort("answered_at"),
            left_on="decided_at",
            right_on="answered_at",
            by="who",
            strategy="forward",
            check_sortedness=False,
        )
        .drop_nulls(_ANSWER_ID_COLUMN)
    )
    undated = answers.filter(pl.col("answered_at").is_null()).select("who", _ANSWER_ID_COLUMN)
    # An undated decision can be matched only if its counselor has exactly one answer.
    sole_answers = dated.filter(pl.len().over("who") == 1).join(dated_pairs, "who", "anti")
    parts = (
        dated_pairs,
        decisions.join(undated, "who"),
        decisions.filter(pl.col("decided_at").is_null()).join(sole_answers, "who"),
    )
    return pl.concat(part.select(*decisions.columns, _ANSWER_ID_COLUMN) for part in parts)
