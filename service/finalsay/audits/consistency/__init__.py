"""The `consistency` audit."""
