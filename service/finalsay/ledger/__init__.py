"""An append-only, hash-chained log with erasable personal columns."""
