"""Convert a points scorecard, given as a table, to a model file and its column map."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from finalsay.errors import InvalidModel, InvalidTable, format_suggestion
from finalsay.program import Program
from finalsay.scoring.families.scorecard.bins import Binning, build_binning
from finalsay.scoring.families.scorecard.family import ScorecardFamily
from finalsay.scoring.families.trees.artifact import Tree, TreeEnsemble
from finalsay.scoring.layout import Conversion
from finalsay.scoring.training.preparation import require_columns
from finalsay.scoring.upload.column_map import ColumnMap, FeatureMap, PointsScale
from finalsay.tabular.numbers import parse_numbers
from finalsay.tabular.options import ReadOptions
from finalsay.tabular.source import TableSource
from finalsay.tabular.table import Table, open_table

MAX_SCORECARD_BYTES = 5 * 2**20
MAX_BIN_COUNT = 5_000
_REQUIRED_COLUMNS = ("feature", "bin", "points")
_BASE_POINTS_NAMES = ("base", "base points", "basepoints", "intercept")
_MAX_MAGNITUDE = 1e12
_MIN_SHARE = 1e-9
"""The weight of a bin that has no rows. TreeSHAP needs every split to have some."""


@dataclass(frozen=True)
class ScorecardRow:
    feature: str
    bin: str
    points: float
    count: float | None
    """The bin's number or share of training rows."""


def read_scorecard(file: bytes) -> list[ScorecardRow] | None:
    """Return the rows of `file`, or None if it is not a table with a scorecard's columns.

    Raises:
        InvalidTable: If it has some of those columns but not all, or a cell is invalid.
    """
    if len(file) > MAX_SCORECARD_BYTES:
        return None
    is_scorecard = False
    with TemporaryDirectory() as directory:
        source = TableSource(Path(directory, "scorecard"), "The scorecard")
        source.path.write_bytes(file)
        try:
            with open_table(source, {*_REQUIRED_COLUMNS, "count"}, ReadOptions()) as table:
                is_scorecard = any(map(table.has_column, _REQUIRED_COLUMNS))
                return _read_rows(table) if is_scorecard else None
        except InvalidTable:
            if is_scorecard:
                raise
            return None


def _read_rows(table: Table) -> list[ScorecardRow]:
    table.require_columns(_REQUIRED_COLUMNS)
    row_count = len(table.row_numbers)
    if row_count > MAX_BIN_COUNT:
        raise InvalidTable(f"The scorecard has {row_count:,} rows; the limit is {MAX_BIN_COUNT:,}.")
    features, bins, points = map(table.read_column, _REQUIRED_COLUMNS)
    for column in (features, points):
        column.reject_cells(column.to_text().is_null(), "is empty")
    columns = [
        features.to_text(),
        bins.to_text().fill_null(""),
        parse_numbers(points, -_MAX_MAGNITUDE, _MAX_MAGNITUDE),
        parse_numbers(table.read_column("count"), 0, _MAX_MAGNITUDE)
        if table.has_column("count")
        else [None] * row_count,
    ]
    table.finish_reading()
    return [ScorecardRow(*cells) for cells in zip(*columns, strict=True)]


def convert_scorecard(
    rows: list[ScorecardRow],
    program: Program,
    mapping: ColumnMap | None,
    check_features: pl.DataFrame | None,
) -> tuple[bytes, ColumnMap]:
    """Return the model file and the map of a scorecard.

    Factors are measured from each feature's average points, which are weighted by the table's
    `count`, or else by `check_features`.

    Raises:
        InvalidModel: If the bins do not match the program, or the scale or the weights are unknown.
    """
    scale = _get_scale(mapping)
    base_points, rows_by_feature = _group_rows(rows, program)
    trees, feature_maps = [], {}
    for column, (name, bins) in enumerate(rows_by_feature.items()):
        binning = build_binning(name, program.features[name], [row.bin for row in bins])
        shares = _compute_bin_shares(name, bins, binning, check_features)
        values = [row.points * scale.log_odds_per_point for row in bins]
        trees.append(_build_tree(column, binning, values, shares))
        feature_maps[name] = _map_feature(name, binning)
    ensemble = TreeEnsemble(
        finalsay_trees=ScorecardFamily.tag,
        unit="log_odds",
        intercept=(base_points - scale.points) * scale.log_odds_per_point - math.log(scale.odds),
        is_categorical=[False] * len(trees),
        learned_missing=[False] * len(trees),
        trees=trees,
    )
    return ensemble.serialize(), ColumnMap(
        columns=list(feature_maps),
        features=feature_maps,
        calibration=mapping.calibration if mapping else None,
    )


def _get_scale(mapping: ColumnMap | None) -> PointsScale:
    if not (mapping and mapping.scorecard):
        raise InvalidModel(
            "A scorecard needs its scale, to turn points into a probability. In a --map file, "
            "under [scorecard], give `points`, the good-to-adverse `odds` at that total, and "
            "`points_to_double` those odds."
        )
    if mapping.model_fields_set - {"scorecard", "calibration"}:
        raise InvalidModel("A scorecard's map takes only [scorecard] and [calibration].")
    return mapping.scorecard


def _group_rows(
    rows: list[ScorecardRow], program: Program
) -> tuple[float, dict[str, list[ScorecardRow]]]:
    """Return the points that every case gets, and each feature's bins."""
    base_points = 0.0
    rows_by_feature: dict[str, list[ScorecardRow]] = {}
    for row in rows:
        if row.feature in program.features:
            rows_by_feature.setdefault(row.feature, []).append(row)
        elif row.feature.lower() in _BASE_POINTS_NAMES:
            base_points += row.points
        else:
            raise InvalidModel(
                f"The scorecard has '{row.feature[:200]}', which is not a feature of "
                f"'{program.name}'.{format_suggestion(row.feature, program.features)}"
            )
    if not rows_by_feature:
        raise InvalidModel("The scorecard has no row for any feature.")
    return base_points, rows_by_feature


def _compute_bin_shares(
    name: str, bins: list[ScorecardRow], binning: Binning, check_features: pl.DataFrame | None
) -> list[float]:
    """Return the share of cases in each of the feature's `bins`."""
    counts = [row.count or 0.0 for row in bins]
    if not any(counts) and check_features is not None:
        require_columns(check_features, [name])
        counts = [*binning.count_rows(check_features[name], len(bins))]
    if not (total := sum(counts)):
        raise InvalidModel(
            f"The average points of '{name}', from which its factor is measured, are unknown. Give "
            "the scorecard a column `count` with each bin's training rows, or give --check rows."
        )
    return [max(count / total, _MIN_SHARE) for count in counts]


def _build_tree(column: int, binning: Binning, values: list[float], shares: list[float]) -> Tree:
    """Build a binary search tree over the segments, given each bin's value and share."""
    edges, bin_indices = zip(*binning.segments, strict=True)
    segment_counts = Counter(bin_indices)
    weights = np.array([shares[index] / segment_counts[index] for index in bin_indices])
    tree = Tree(column=[], value=[], cover=[], missing_goes_left=[])
    spans = [(0, len(edges))]
    # The loop extends `spans`, and so visits the nodes in breadth-first order.
    for start, stop in spans:
        middle, is_split = (start + stop) // 2, stop - start > 1
        if is_split:
            spans += [(start, middle), (middle, stop)]
        tree.column.append(column if is_split else -1)
        tree.value.append(edges[middle] if is_split else values[bin_indices[start]])
        tree.cover.append(float(weights[start:stop].sum()))
        tree.missing_goes_left.append(0)
    return tree


def _map_feature(name: str, binning: Binning) -> FeatureMap:
    """Describe the feature's one column, and its rules for blanks and unlisted categories."""
    has_blank_bin = binning.blank_bin is not None
    if not binning.categories:
        return FeatureMap(missing_in_training=has_blank_bin)
    conversion = Conversion(values={**binning.categories}, if_unseen=binning.fallback_bin)
    return FeatureMap(
        categories=list(binning.categories),
        conversions={name: conversion},
        handles=[] if binning.fallback_bin is None else ["unseen"],
        missing_in_training=has_blank_bin,
    )
