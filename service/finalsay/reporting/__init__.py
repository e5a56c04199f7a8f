"""Audit pages, tables and the HTML report, shared by the console and the command line."""
