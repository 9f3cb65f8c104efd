"""The command line: a thin layer that imports the heavy modules only inside each command."""
