"""The `perception` audit."""
