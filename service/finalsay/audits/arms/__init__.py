"""The `arms` audit."""
