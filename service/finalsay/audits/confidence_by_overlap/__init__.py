"""The `confidence-by-overlap` audit."""
