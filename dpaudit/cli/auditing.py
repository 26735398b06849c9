"""`dpaudit audit`."""

import sys
from importlib import import_module
from typing import Annotated, Any

import typer

from dpaudit.cli import flags as shared
from dpaudit.cli import terminal
from dpaudit.cli.exits import finish_uninterrupted, interrupts_held
from dpaudit.errors import INTERRUPTED, UsageError

TARGET_HELP = "A registered name, package.module:function or path/file.py:function."


@shared.taking([*shared.ONE_AUDIT, *shared.AUDIT])
def audit(
    targets: Annotated[
        list[str] | None, typer.Argument(metavar="TARGET...", help=TARGET_HELP)
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Audit every registered mechanism.")
    ] = False,
    **flags: Any,
) -> int:
    """Test a mechanism's claim, and certify lower bounds on its ε and δ."""
    from dpaudit.cli.delivery import Delivery
    from dpaudit.cli.several import run_several
    from dpaudit.engine.preparing import prepare
    from dpaudit.engine.settings import Settings
    from dpaudit.report import words

    delivery = Delivery(flags)
    settings = Settings.of(shared.keywords(flags))
    if bool(targets) + everything + (settings.command is not None) != 1:
        raise UsageError(
            "Name what to audit, or give either --all or --command. For example: dpaudit audit "
            "laplace"
        )
    targets = list(dict.fromkeys(_auditable() if everything else targets or ()))
    if everything or len(targets) > 1:
        if settings.resume:
            raise UsageError("--resume takes one audit. Give each long audit its own command.")
        audits = run_several([(target, settings, None) for target in targets], delivery.draws)
        return delivery.many("All mechanisms" if everything else "Audits", audits)
    prepared = prepare(targets[0] if targets else None, settings)
    with terminal.progress_bar(prepared.name) as show:

        def progress(drawn: int, budget: int, bound: float) -> None:
            show(drawn, budget, f"{prepared.claim.symbol} ≥ {words.at_least(bound)}")

        try:
            with interrupts_held():
                import_module("dpaudit.engine.concluding")
            result = prepared.run(isolate=True, progress=progress, resumable=True)
        except KeyboardInterrupt:  # before the first round; the rounds deal with their own
            result = prepared.without_verdict(INTERRUPTED)
        finish_uninterrupted()
    return delivery.one(result)


def _auditable() -> list[str]:
    from dpaudit.registry import registered

    names = []
    for name, entry in sorted(registered().items()):
        if entry.missing or entry.claim is None:
            print(f"Left out: {entry.missing or f'{name} has no claim'}", file=sys.stderr)
        else:
            names.append(name)
    return names
