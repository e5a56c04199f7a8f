"""LightGBM models, which are read from their text format without the library."""
