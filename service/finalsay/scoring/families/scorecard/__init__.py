"""Points scorecards, which are hosted as one tree for each feature."""
