"""The `reliance` audit."""
