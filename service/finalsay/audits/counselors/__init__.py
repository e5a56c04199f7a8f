"""The `counselors` audit."""
