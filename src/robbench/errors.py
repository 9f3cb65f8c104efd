"""The one exception that means "your input needs a change", as opposed to a bug."""


class RobbenchError(Exception):
    """Its message names the cause and the next step; the command line prints it without a traceback."""


USER_MODULE_PREFIX = "robbench_method_"  # a user's method file runs as a module with this prefix
