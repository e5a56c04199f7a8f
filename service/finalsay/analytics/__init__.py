"""The columnar projection of the ledger, and its on-disk cache."""
