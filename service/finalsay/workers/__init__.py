"""The state of a server process, its child processes, and the jobs that they run."""
