"""The `robbench` command."""

import sys

import typer

from robbench.errors import RobbenchError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def robbench() -> None:
    """When the training images contain outliers, what does a generative model learn?"""


def main() -> None:
    try:
        app(prog_name="robbench")
    except (RobbenchError, OSError) as error:
        sys.exit(f"error: {error}")
