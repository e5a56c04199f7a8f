"""The `performance` audit."""
