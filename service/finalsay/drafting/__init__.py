"""Infer a program file from a training table or a decision log."""
