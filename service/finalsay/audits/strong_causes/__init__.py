"""The `strong-causes` audit."""
