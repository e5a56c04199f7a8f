"""The `drift` audit."""
