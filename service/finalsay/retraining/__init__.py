"""The training feed, retraining, and the comparison of a candidate with the active model."""
