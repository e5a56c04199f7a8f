"""One module for each command or command group, named after it."""
