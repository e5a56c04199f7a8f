"""Training a model on a labelled table."""
