from dataclasses import replace

import pytest

from dpaudit import L1, AddRemove, GaussianDP, PureDP, Replace
from dpaudit.gate.baseline import Record
from dpaudit.gate.comparing import loosenings, misfits
from dpaudit.privacy.neighbors import OwnPairs, TableRows

RECORD = Record(name="a", claim=PureDP(1), neighbors=AddRemove(), runs=1000)


def table(sha256="a", **keys):
    return TableRows(change="add-remove", sha256=sha256, **keys)


@pytest.mark.parametrize(
    ("old", "new", "looser", "unfit"),
    [
        (AddRemove(domain=(0, 1)), AddRemove(domain=(0, 2)), False, False),
        (AddRemove(), AddRemove(finite=True), True, False),
        (AddRemove(), AddRemove(min_size=1), True, False),
        (AddRemove(), Replace(), True, False),
        (L1(), L1(distance=0.5), True, False),
        (OwnPairs(count=2, digest="a"), OwnPairs(count=3, digest="b"), False, True),
        (OwnPairs(count=2, digest="a"), OwnPairs(count=1, digest="b"), True, False),
        (table(), table("b"), False, True),
        (table(), table(public=True), False, True),
        (table(unit="id"), table("b"), True, False),
    ],
)
def test_neighbours(old, new, looser, unfit):
    records = replace(RECORD, neighbors=old), replace(RECORD, neighbors=new)
    assert (bool(loosenings(*records)), bool(misfits(*records))) == (looser, unfit)


def test_a_claim_of_another_kind_is_looser_unless_it_implies_the_old():
    gaussian = replace(RECORD, claim=GaussianDP(2))
    assert loosenings(RECORD, gaussian)
    assert not loosenings(gaussian, RECORD)  # 1-DP implies 1.24-GDP
