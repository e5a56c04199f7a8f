"""Import another system's decision logs, and files of outcomes."""
