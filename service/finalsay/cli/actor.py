"""Identify the operating system user who runs a command."""

import getpass


def get_cli_actor() -> str:
    """Return the name under which the ledger records this command's entries."""
    try:
        return f"cli:{getpass.getuser()}"
    except KeyError, OSError:  # A container's user id often has no passwd entry.
        return "cli"
