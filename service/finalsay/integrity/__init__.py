"""Verification, checkpoints, backups and restores of the whole database."""
