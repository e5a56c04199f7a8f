"""Monitors that watch a program's figures week by week, and the alerts that they raise."""
