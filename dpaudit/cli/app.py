"""The commands. Their modules import the rest only when they run, to keep `--help` fast."""

from collections.abc import Callable
from importlib import metadata
from typing import Annotated

import typer

from dpaudit.cli import auditing, gating, listing, recorded, replaying, reporting, sweeping
from dpaudit.cli.exits import with_exit_status

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dpaudit {metadata.version('dpaudit')}")
        raise typer.Exit


@app.callback(no_args_is_help=True)
def _dpaudit(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Test claims of differential privacy.

    Exit status: 0 no violation found, 1 violation or regression, 2 wrong usage or input,
    3 no verdict.
    """


COMMANDS: dict[str, Callable[..., int]] = {
    "audit": auditing.audit,
    "list": listing.list_mechanisms,
    "samples": recorded.samples,
    "canaries": recorded.canaries,
    "sweep": sweeping.sweep,
    "gate": gating.gate,
    "replay": replaying.replay,
    "report": reporting.report,
}
for name, command in COMMANDS.items():
    app.command(name)(with_exit_status(command))
