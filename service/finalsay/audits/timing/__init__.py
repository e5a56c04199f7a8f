"""The `timing` audit."""
