"""Randomized trials: power planning and the assignment of units to arms."""
