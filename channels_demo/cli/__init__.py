"""The `channel-kit` command. Each command imports what it needs when it runs, so --help is fast."""

from typing import Annotated

import typer

from channels_demo.cli import check, lab, operate, replay, serve, why
from channels_demo.cli.terminal import plain_errors

app = typer.Typer(
    name="channel-kit",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Loading rich would double the time that --help takes.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(context_settings={"ignore_unknown_options": True})(lab.lab)
app.command()(replay.replay)
app.command()(replay.diff)
app.command()(check.check)
app.command()(check.hunt)
app.command()(serve.serve)
app.command()(why.why)
app.command()(operate.status)
app.command()(operate.backup)
app.add_typer(operate.pairing, name="pairing")
app.add_typer(operate.problems, name="problems")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"channel-kit {version('channel-kit')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Learn, design and test chat-channel adapters for AI agents."""


def main() -> None:
    with plain_errors():
        app(prog_name="channel-kit")
