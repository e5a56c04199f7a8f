"""Data about counselors: their traits, survey answers and feedback."""
