"""The one exception that means "your input needs a change", as opposed to a bug."""


class RobbenchError(Exception):
    """Its message names the cause and the next step; the command line prints it without a traceback."""
