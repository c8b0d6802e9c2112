"""The `egopt` command. Each subcommand is the `command` of the module with its name."""

import os
import sys
from importlib import import_module

import click

from egopt import __version__
from egopt.errors import CheckError, EgoptError

COMMANDS = (
    "demo",
    "optimize",
    "dump",
    "view",
    "extract",
    "bench",
    "compare",
    "stats",
    "rules",
)


class _LazyGroup(click.Group):
    """Imports only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"egopt.cli.{cmd_name}").command
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="egopt")
def cli() -> None:
    """Optimize programs by equality saturation, and extract from e-graphs."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Exit 0 when done, 1 when a check failed, 2 on bad input or usage."""
    try:
        cli.main(arguments, prog_name="egopt")
    except EgoptError as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(1 if isinstance(error, CheckError) else 2)
    except SystemExit as stop:
        if arguments is None and isinstance(stop.__context__, click.Abort):
            # After Ctrl-C, freeing a large e-graph object by object would take seconds.
            sys.stdout.flush()
            os._exit(1)
        raise
