"""Hosted models: training, import, scoring and factor contributions. No database access."""
