"""The value labels and missing-value codes that a statistics package stores for a column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl


@dataclass(frozen=True)
class ValueCoding:
    """What a column's stored codes stand for."""

    labels: Mapping[Any, str]
    missing_ranges: Sequence[tuple[Any, Any]] = ()
    """The inclusive ranges of SPSS's user-missing codes."""

    def mask_missing(self, codes: pl.Series, keep: Sequence[float] = ()) -> pl.Series:
        """Return `codes` with null for each user-missing code that is not in `keep`."""
        is_kept = codes.cast(pl.Float64, strict=False).is_in(list(map(float, keep)))
        for low, high in self.missing_ranges:
            is_missing = (codes >= low) & (codes <= high) & ~is_kept.fill_null(False)
            codes = codes.set(is_missing.fill_null(False), None)
        return codes

    def is_fully_labelled(self, codes: pl.Series) -> bool:
        """Return whether each code that is not missing has a label."""
        return all(code in self.labels for code in self.mask_missing(codes).drop_nulls().unique())

    def apply_labels(self, codes: pl.Series) -> pl.Series:
        """Replace each labelled code by its label, whichever other codes the column has."""
        codes = self.mask_missing(codes)
        labelled = [code for code in codes.drop_nulls().unique() if code in self.labels]
        if not labelled:
            return codes
        text = codes.cast(pl.String)
        return codes.replace_strict(
            pl.Series(labelled, dtype=codes.dtype),
            [self.labels[code] for code in labelled],
            default=text.str.strip_suffix(".0") if codes.dtype.is_float() else text,
            return_dtype=pl.String,
        )
