"""A fast check that lets callers skip slow per-group work when all values are distinct."""

import polars as pl


def may_have_duplicates(values: pl.Series) -> bool:
    """Return False only if `values` are all distinct.

    It compares hashes, which is faster than comparing strings. A collision gives a false positive.
    """
    return values.hash().n_unique() < len(values)
