"""The `robbench certainty` commands."""

import typer

from robbench.benchmark.cli.certainty_images import image_command, run_command, score_command
from robbench.benchmark.cli.certainty_toy import toy_command

certainty_app = typer.Typer(no_args_is_help=True, help="The second track: how far samples from one start spread.")
certainty_app.command("toy")(toy_command)
certainty_app.command("image")(image_command)
certainty_app.command("run")(run_command)
certainty_app.command("score")(score_command)
