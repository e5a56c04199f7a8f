"""Program versions and model versions: their state, caching and promotion."""
