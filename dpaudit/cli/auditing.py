"""`dpaudit audit`."""

import contextlib
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpaudit.cli import flags as shared
from dpaudit.cli import terminal
from dpaudit.errors import Interrupted, UsageError
from dpaudit.support import interrupts

if TYPE_CHECKING:
    from dpaudit.audits.auditing import Audit
    from dpaudit.cli.delivery import Delivery
    from dpaudit.result import Result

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
    from dpaudit.audits.settings import Settings
    from dpaudit.audits.several import Job
    from dpaudit.cli.delivery import Delivery
    from dpaudit.cli.running import prepare_sparing, run_several

    delivery = Delivery(flags)
    settings = Settings.of(shared.keywords(flags))
    if bool(targets) + everything + (settings.command is not None) != 1:
        raise UsageError(
            "Name what to audit, or give either --all or --command. For example: dpaudit audit "
            "laplace"
        )
    targets = list(dict.fromkeys(_auditable() if everything else targets or ()))
    if everything or len(targets) > 1:
        jobs = [Job(target, settings) for target in targets]
        results = run_several(jobs, delivery)
        title = "All mechanisms" if everything else "Audits"
        delivery.many(title, results)
        return delivery.exit_status
    prepared = prepare_sparing(Job(targets[0] if targets else None, settings), delivery)
    return delivery.draw(_run_and_save(prepared, delivery))


def _run_and_save(prepared: "Audit", delivery: "Delivery") -> "Result":
    """The checkpoint stays until the result is saved."""
    from dpaudit.result import words

    with contextlib.ExitStack() as stack:
        spec, checkpoint = prepared.spec, None
        with terminal.progress_bar(spec.name) as show:

            def progress(drawn: int, budget: int, bound: float) -> None:
                show(drawn, budget, f"{spec.claim.symbol} ≥ {words.at_least(bound)}")

            try:
                interrupts.hold()  # an import that Ctrl-C cut short could not be used later
                import dpaudit.audits.concluding  # noqa: F401
                from dpaudit.audits.resuming import checkpoint_for

                kept = checkpoint_for(spec, prepared.function, must_exist=True)
                checkpoint = stack.enter_context(kept)
                interrupts.release()
                result = prepared.run(isolate=True, progress=progress, checkpoint=checkpoint)
            except KeyboardInterrupt:  # before the first round; the rounds deal with their own
                interrupts.hold()
                result = spec.without_verdict(Interrupted())
            interrupts.hold()
            delivery.decided(result.exit_status)
        delivery.found_inputs = checkpoint.dependencies.paths() if checkpoint else []
        delivery.save(result)
        if checkpoint and checkpoint.result and not delivery.saved:
            checkpoint.wanted = True
            if checkpoint.keep():
                terminal.complain(
                    "The result is kept in a checkpoint. To save it with no new runs, give the "
                    "same command with --resume; the output flags may differ."
                )
    return result


def _auditable() -> list[str]:
    from dpaudit.privacy.registry import registered

    names = []
    for name, entry in sorted(registered().items()):
        if entry.missing or entry.claim is None:
            terminal.complain(f"Left out: {entry.missing or f'{name} has no claim'}")
        else:
            names.append(name)
    return names
