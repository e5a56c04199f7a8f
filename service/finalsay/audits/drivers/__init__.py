"""The `drivers` audit."""
