"""Example programs with simulated populations and simulated counselors."""
