"""Database engines and migrations."""
