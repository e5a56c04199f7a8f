"""Simulations of what retraining on selected cases costs, and what overrides recover."""
