"""Which checkpoint belongs to an audit, and what becomes of it."""

import contextlib
import hashlib
import inspect
import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dpaudit.audits.concluding import versions
from dpaudit.errors import INTERRUPTED, UsageError
from dpaudit.files import checkpoints
from dpaudit.privacy.inputs import Input
from dpaudit.result import Result
from dpaudit.sampling.checkpoint import Checkpoint
from dpaudit.sampling.dependencies import Watcher, uses_of
from dpaudit.sampling.program import Program
from dpaudit.sampling.sampler import Sampler, Unresumable
from dpaudit.support import plain

if TYPE_CHECKING:
    from dpaudit.audits.auditing import Audit


@contextlib.contextmanager
def checkpoint_for(audit: "Audit", *, must_exist: bool) -> Iterator[Checkpoint]:
    """The checkpoint of a finished audit goes at the end of the block, unless it is `wanted`."""
    sensitive = audit.subject.sensitive
    checkpoint = Checkpoint(_name(audit), _basis(audit), audit.seed, sensitive=sensitive)
    try:
        if audit.settings.resume and not checkpoint.resume() and must_exist:
            raise UsageError(
                "There is no audit to resume. Give the same command in the same folder; only "
                "--jobs, --scheduler, --timeout and the output flags may differ. An audit whose "
                "result was saved, or that was killed in its first seconds, leaves no checkpoint."
            )
        checkpoint.note(Watcher().modules() + uses_of(_sources(audit, checkpoint.resumed)))
        yield checkpoint
        if checkpoint.result is not None and not checkpoint.wanted:
            checkpoint.discard()
    except UsageError as error:
        if not checkpoint.resumed or (sensitive and isinstance(error, Unresumable)):  # of no use
            checkpoint.delete()
        raise
    finally:
        checkpoint.keep()
        for path in checkpoints.paths(checkpoint.name) if sensitive else ():
            logging.getLogger(__name__).warning(
                "A checkpoint of this audit remains, and may tell of the data: %s. Delete it if "
                "you will not resume. Any dpaudit command does, once it is %d hours old.",
                path,
                checkpoints.SENSITIVE_KEPT_HOURS,
            )


def finished_earlier(checkpoint: Checkpoint) -> Result | None:
    """The result of an audit that had its answer, and could not save it."""
    if checkpoint.result is None:
        return None
    return Result.from_json(checkpoint.result, f"The checkpoint {checkpoint.path}")


def settle(checkpoint: Checkpoint, sampler: Sampler, result: Result) -> Result:
    """Only an audit whose runs were cut short may go on. Any other has had its try at α."""
    if checkpoint.resumed:
        note = f"Resumed after {sampler.recalled:,} runs, with the same error budget."
        result = replace(result, notes=(*result.notes, note))
    if not (sampler.cut_short or INTERRUPTED in (result.reason, *result.notes)):
        with contextlib.suppress(Exception):  # saving it will say why, once the verdict is shown
            checkpoint.finish(result.to_json())
    elif checkpoint.keep():
        note = "To go on from here, give the same command with --resume."
        result = replace(result, notes=(*result.notes, note))
    return result


def _name(audit: "Audit") -> str:
    """All that a command says, short of where its runs are made and how long one may take."""
    settings, table = audit.settings, audit.table
    relation: Any = audit.relation
    if table is not None:
        path = settings.data if isinstance(settings.data, str | os.PathLike) else ""
        rows = table.relation
        relation = os.fspath(path), rows.change, rows.unit, rows.public, table.domains, table.finite
    said = (
        (os.getcwd(), audit.name, audit.target, _key(audit.subject.params)),
        (audit.claim, relation, audit.subject.compose, settings.confidence, settings.seed),
        (settings.runs, settings.time, settings.stop_early, sorted(settings.known_leaks)),
        (_key(settings.pair), settings.encoding),
    )
    return hashlib.blake2b(ascii(said).encode(), digest_size=16).hexdigest()


def _key(value: Any) -> str:
    """Of the whole value, where `plain.encode` has only the start of an object's repr."""
    try:
        return Input(value).key
    except Exception:  # pickling raises anything
        return ascii((plain.encode(value), value))


def _basis(audit: "Audit") -> dict[str, str]:
    basis = {f"the version of {name}": version for name, version in versions().items()}
    if audit.table is not None:
        basis["the table"] = audit.table.relation.sha256
    return basis


def _sources(audit: "Audit", resumed: bool) -> list[Path]:
    function = audit.subject.function
    if isinstance(function, Program):
        return [] if resumed else function.files
    if audit.target is None and "<" in getattr(function, "__qualname__", "<"):
        raise UsageError(
            "resume must recognise the mechanism in a later process. Define it at the top level "
            "of a file, and give its settings as params."
        )
    files = [(audit.target or "").rpartition(":")[0]]
    with contextlib.suppress(TypeError):
        files.append(inspect.getfile(inspect.unwrap(function)))
    return [Path(file).resolve() for file in files if os.path.isfile(file)]
