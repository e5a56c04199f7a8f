"""The `fairness` audit."""
