"""The `overrides` audit."""
