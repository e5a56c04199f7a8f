"""The `impact` audit."""
