"""The `what-if` audit."""
