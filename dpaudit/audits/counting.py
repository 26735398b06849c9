"""The last round, which has most of the runs and most of α, and only counts."""

from collections import Counter
from collections.abc import Sequence

from dpaudit.audits.rounds import Rounds
from dpaudit.audits.shortfalls import require_signal, unread_parts
from dpaudit.errors import Fault
from dpaudit.privacy.inputs import Input
from dpaudit.sampling.source import Source
from dpaudit.search import policy
from dpaudit.search.proposals import Proposal
from dpaudit.search.summary import Summary
from dpaudit.stats import power, spending
from dpaudit.stats.certify import Look
from dpaudit.stats.tallies import Request


def count(rounds: Rounds, summary: Summary) -> power.Effort:
    """What was spent on the main event. Raises Fault where a pass would be empty."""
    chosen, source = summary.chosen, rounds.source
    main = chosen[0]
    leads = [
        each.forecast.value > main.forecast.value and each.kind not in rounds.spec.known_leaks
        for each in chosen[1:]
    ]
    weights = [1.0, *(policy.OTHER_KIND_WEIGHTS[each] for each in leads)]
    sizes = _sizes(rounds, chosen, weights)
    rungs = [each.weighted_rungs() for each in chosen]
    alphas = spending.for_last_round(
        rounds.certifier.unspent, weights, [list(each.values()) for each in rungs]
    )
    looks = [
        Look((sizes[each.pair.first], sizes[each.pair.second]), tuple(shares))
        for each, shares in zip(chosen, alphas, strict=True)
    ]
    for proposal, its_rungs, look in zip(chosen, rungs, looks, strict=True):
        rounds.open(proposal, list(its_rungs), [look])
    tallies = dict(zip(sizes, rounds.draw([Request(*item) for item in sizes.items()]), strict=True))
    require_signal(source, tallies[main.pair.first] + tallies[main.pair.second], "the last round")
    _require_all_tested(summary)
    return power.Effort(
        looks[0].trials,
        max(looks[0].alphas),
        summary.runs,
        summary.varying,
        summary.stretch,
        summary.capped,
        one_pair=summary.required == 1,
        divisible=not source.recorded,
    )


def _sizes(rounds: Rounds, chosen: Sequence[Proposal], weights: list[float]) -> Counter[Input]:
    """The runs on each input. The main event gets what the others leave."""
    sizes: Counter[Input] = Counter()
    for each, weight in reversed(list(zip(chosen, weights, strict=True))):
        share = max(int(rounds.left * (weight / sum(weights))), 2)
        runs = rounds.left - sizes.total() if each is chosen[0] else share
        split = each.split(runs, rounds.race.forecaster)
        sizes.update(dict(zip(each.pair.inputs, split, strict=True)))
    if rounds.source.recorded:
        sizes = Counter({data: int(rounds.source.available(data)) for data in sizes})
    if min(sizes.values()) > 0:
        _fit_to_time(rounds.source, sizes, chosen)
    if min(sizes.values()) < 1:
        raise rounds.too_few.to("certify anything")
    return sizes


def _fit_to_time(source: Source, sizes: Counter[Input], chosen: Sequence[Proposal]) -> None:
    """Before the tests are opened, so that no counted run has a say in their size."""
    ladders = [(each.pair.inputs, each.ladder(list(each.weighted_rungs()))) for each in chosen]
    requests = [
        Request(data, size, tuple(ladder for inputs, ladder in ladders if data in inputs))
        for data, size in sizes.items()
    ]
    clock = source.clock
    if (seconds := source.seconds_for(requests)) > clock.left_to_count:
        clock.has_cut, share = True, clock.left_to_count / seconds
        clock.call_seconds = max(clock.call_seconds, clock.cores * seconds / sizes.total())
        for data in sizes:
            sizes[data] = int(sizes[data] * share)


def _require_all_tested(summary: Summary) -> None:
    if summary.drifting:
        raise Fault(
            "The runs are not independent: part of the output depends on when a run was made, "
            "or on its batch, so it could not be tested. Leave out timestamps and counters, "
            "give each run of a batch its own noise, and keep no state between calls.",
            f"That part is {summary.drifting[0]}.",
        )
    if summary.unread:
        raise unread_parts(summary.unread)
    if summary.only_rounding:
        raise Fault(
            "The mechanism's output varied only by rounding error, so nothing was tested. "
            "Check that it returns its result."
        )
