"""`dpaudit samples` and `dpaudit canaries`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dpaudit.cli import flags as shared

_PUBLIC = shared.flag("public_data", bool, None, "The files are not sensitive: show their values.")
_COMMON = [shared.ENCODING, _PUBLIC, *shared.CLAIM, *shared.STATISTICS, *shared.OUTPUT]
_SAMPLES = [
    shared.flag("columns", list[str], "NAME", "A column of outputs; repeatable.", "--column"),
    shared.flag("as_written", bool, None, "Unequal precision or spelling is the mechanism's."),
]


@shared.taking([*_SAMPLES, *_COMMON])
def samples(
    first: Annotated[Path, typer.Argument(metavar="A", help="Outputs on D, a run in each row.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="Outputs on its neighbour D′.")],
    **flags: Any,
) -> int:
    """Test a claim on outputs that were recorded elsewhere."""
    from dpaudit.audits.samples import audit_samples
    from dpaudit.cli.delivery import Delivery

    delivery = Delivery(flags)
    return delivery.one(audit_samples(first, second, **shared.keywords(flags)))


@shared.taking(_COMMON)
def canaries(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Columns included and score.")],
    **flags: Any,
) -> int:
    """Test a claim on one training run, with canaries included by fair coins."""
    from dpaudit.audits.canaries import audit_canaries
    from dpaudit.cli.delivery import Delivery

    delivery = Delivery(flags)
    return delivery.one(audit_canaries(file, **shared.keywords(flags)))
