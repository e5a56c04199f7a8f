"""Count the outcomes of past cases by score, where no decision selected which are known."""

from collections.abc import Iterator

import numpy as np

from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.outcomes import classify_outcomes
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import ERASED, INCOMPLETE, select_rows
from finalsay.schemas.audits.common import AuditQuery
from finalsay.schemas.model_guide import ScoreBand
from finalsay.stats.arrays import Codes, Floats
from finalsay.stats.recording import MIN_COMPLETENESS

BAND_COUNT = 10
MIN_EFFECTIVE_CASES = 50


def select_model_cases(dataset: AuditDataset, model: str | None) -> Rows:
    """Return one decided row for each case that `model` scored."""
    rows = select_rows(dataset, AuditQuery(), {**INCOMPLETE, **ERASED}, include_automatic=True).rows
    rows = rows.filter(rows.has_value("model", model) & ~rows["truncated"])
    return rows.take(np.sort(np.unique(rows["case"], return_index=True)[1]))


def encode_bands(rows: Rows) -> Codes:
    """Return each row's tenth of the risk scale. A row without a probability gets `BAND_COUNT`."""
    bands = np.minimum(np.floor(rows["model_probability"] * BAND_COUNT), BAND_COUNT - 1)
    codes: Codes = np.nan_to_num(bands, nan=BAND_COUNT).astype(np.intp)
    return codes


def compute_outcome_weights(rows: Rows) -> Floats:
    """Return weights that make the known outcomes stand for all cases of their band, or else 0.

    A lottery winner stands for the denials that lost (Horvitz and Thompson, 1952). Without a
    lottery, a program whose decisions hide outcomes gets no weights. Neither does a band with
    incomplete records, or with hidden outcomes that no lottery sampled.
    """
    outcomes, bands = classify_outcomes(rows), encode_bands(rows)
    in_lottery = outcomes.lottery_rate > 0
    is_eligible = rows["seen_always"]
    if in_lottery.any():
        positions = rows["position"]
        first, last = positions[in_lottery].min(), positions[in_lottery].max()
        is_eligible = is_eligible | (~rows["imported"] & (positions >= first) & (positions <= last))
    known, missing, unsampled = (
        np.bincount(bands, flags & is_eligible, BAND_COUNT + 1)
        for flags in (outcomes.known, outcomes.missing, outcomes.hidden & ~in_lottery)
    )
    # The winners must be numerous enough to stand for the band's denials.
    winners = np.bincount(bands, outcomes.known & in_lottery, BAND_COUNT + 1)
    losers = np.bincount(bands, outcomes.hidden & in_lottery, BAND_COUNT + 1)
    is_usable = (known >= MIN_COMPLETENESS * (known + missing)) & (unsampled == 0)
    is_usable &= (winners > 0) | (losers <= known / MIN_EFFECTIVE_CASES)
    is_usable[BAND_COUNT] = False
    weights: Floats = (outcomes.known & is_eligible & is_usable[bands]) / np.where(
        in_lottery, outcomes.lottery_rate, 1
    )
    return weights


def iter_score_bands(rows: Rows) -> Iterator[ScoreBand]:
    """Yield each band whose effective sample size (Kish) reaches `MIN_EFFECTIVE_CASES`."""
    all_weights, bands = compute_outcome_weights(rows), encode_bands(rows)
    columns = rows["model_probability"], rows["outcome"], rows["outcome"] != rows["model_positive"]
    for band in range(BAND_COUNT):
        mask = (bands == band) & (all_weights > 0)
        weights = all_weights[mask]
        if mask.any() and weights.sum() ** 2 >= MIN_EFFECTIVE_CASES * (weights @ weights):
            expected, observed, wrong = (
                round(100 * np.average(column[mask], weights=weights)) for column in columns
            )
            yield ScoreBand(
                low=band / BAND_COUNT,
                high=(band + 1) / BAND_COUNT,
                cases=len(weights),
                expected=expected,
                observed=observed,
                wrong=wrong,
            )
