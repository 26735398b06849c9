"""Events in words."""

import math
from collections.abc import Sequence

import numpy as np

from dpaudit.outputs.columns import Outputs, concatenate
from dpaudit.outputs.events import HUGE, Event, Linear, Lookup, Rules, Steps
from dpaudit.outputs.features import ZERO_BIT, Derived, Feature, compute, is_textual
from dpaudit.outputs.snapshots import RAISED

_SHOWN = 4  # alternatives, terms or conditions; the rest are counted
Range = tuple[float, float]  # from the first up to, but not including, the second


def number(value: float) -> str:
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.12g}"


def _bit(value: float) -> str:
    return {ZERO_BIT: "that of 0.0", ZERO_BIT + 1: "that of −0.0"}.get(int(value), f"2^{value:.0f}")


def name_of(feature: Feature) -> str:
    if isinstance(feature, str):
        return feature[5:-1] if feature.startswith("text(") else feature
    first, last, by = feature.columns[0], feature.columns[-1], number(feature.by)
    listed = ", ".join(feature.columns) if len(feature.columns) <= 3 else f"{first}, …, {last}"
    return {
        "difference": f"{first} − {last}",
        "equal": f"({name_of(first)} == {name_of(last)})",
        "sum": f"sum({listed})",
        "largest": f"max({listed})",
        "smallest": f"min({listed})",
        "norm": f"norm({listed})",
        "distance": f"|{first} − {by}|".replace("− -", "+ ").replace(" − 0|", "|"),
        "mod": f"{first} mod {by}",
        "low-bit": f"the lowest set bit of {first}",
        "exponent": f"the binary exponent of {first}",
    }[feature.operation]


def listing(items: Sequence[str], joiner: str, noun: str, shown: int = _SHOWN) -> str:
    if len(items) <= shown + 1:
        return f" {joiner} ".join(items)
    return f" {joiner} ".join([*items[:shown], f"{len(items) - shown:,} more {noun}"])


class Wording:
    """Tells events on the basis of some outputs, which show what is a flag, a count or text."""

    def __init__(self, samples: Sequence[Outputs]) -> None:
        self.outputs = concatenate(samples)

    def seen(self, feature: Feature) -> np.ndarray:
        return np.unique(compute((feature,), self.outputs))

    def label(self, feature: Feature, value: float) -> str:
        if math.isnan(value):
            return "missing or NaN"
        if is_textual(feature):
            return self.outputs.labels.get(value, "another text")
        return str(bool(value)) if self._is_flag(feature) else number(value)

    def _is_flag(self, feature: Feature) -> bool:
        if not isinstance(feature, str):
            return feature.operation == "equal"
        layouts = (f"type({feature})", f"shape({feature.rpartition('[')[0]})")
        codes = np.unique(self.outputs.take(layouts))
        kinds = [self.outputs.labels.get(code, "") for code in codes[codes == codes]]
        return bool(kinds) and all(kind.rstrip("_").endswith("bool") for kind in kinds)

    def deciding_column(self, event: Event) -> str | None:
        """The output's type or text, if a few of its values settle the event."""
        holds = event.holds(self.outputs)
        for column in ("type(output)", "text(output)", "keys(output)"):
            values = np.nan_to_num(self.outputs.take((column,))[0], nan=-1)
            inside, outside = set(values[holds].tolist()), set(values[~holds].tolist())
            fewer, runs = min((len(inside), holds.sum()), (len(outside), (~holds).sum()))
            if inside.isdisjoint(outside) and 0 < fewer <= min(6, runs / 3):
                return column
        return None

    def event(self, event: Event) -> str:
        score = event.score
        if column := self.deciding_column(event):
            values = self.outputs.take((column,))[0]
            chosen = np.unique(values[event.holds(self.outputs)])
            return self.condition(
                column, [(v, v + 1) for v in chosen[chosen == chosen]], bool(np.isnan(chosen).any())
            )
        if isinstance(score, Linear):
            return self._linear(event, score)
        if isinstance(score, Steps):
            return self._steps(event, score)
        return self._table(event, score) if isinstance(score, Lookup) else self._rules(event, score)

    def condition(self, feature: Feature, ranges: Sequence[Range], missing: bool) -> str:
        """That the feature lies in one of the ranges or, if so stated, is missing."""
        if isinstance(feature, Derived) and feature.operation == "distance" and len(ranges) == 1:
            ranges, feature = _around(feature.by, *ranges[0]), feature.columns[0]
        name, seen = name_of(feature), self.seen(feature)
        sometimes_missing = bool(np.isnan(seen).any())
        missing &= sometimes_missing or not ranges
        seen = seen[seen == seen]
        inside = np.zeros(len(seen), bool)
        for low, high in ranges:
            inside |= (seen >= low) & ((seen < high) | (high == math.inf))
        if name.endswith(" in output)") or " in output" in name:
            return name[1:-1].replace(" in ", " is in " if inside.any() else " is not in ", 1)
        absent = (
            f"{name.removeprefix('type(')[: -1 if name.startswith('type(') else None]} is missing"
        )
        absent += "" if is_textual(feature) or name.startswith("len(") else " or NaN"
        if sometimes_missing and len(seen) and inside.sum() == (0 if missing else len(seen)):
            return (
                absent
                if missing
                else absent.replace(" is missing or NaN", " is a number").replace(
                    " is missing", " is present"
                )
            )
        if is_textual(feature) or (self._is_flag(feature) and inside.any()):
            parts = self._categories(feature, seen, inside)
        else:
            parts = [self._range(feature, seen, *each) for each in ranges]
        if missing:
            parts.append(absent)
        return listing(parts, "or", "ranges", shown=6)

    def _categories(self, feature: Feature, seen: np.ndarray, inside: np.ndarray) -> list[str]:
        negated = inside.sum() > max((~inside).sum(), 1)
        labels = [self.label(feature, value) for value in seen[inside != negated].tolist()]
        if not labels:
            return [f"{name_of(feature)} is present"] if negated else []
        if feature == "type(output)" and all(label.startswith(RAISED) for label in labels):
            errors = listing([label.removeprefix(RAISED) for label in labels], "or", "errors")
            return [f"the mechanism {'does not raise' if negated else 'raises'} {errors}"]
        values = listing(sorted(labels), "or", "values", shown=6)
        return [f"{name_of(feature)} is {'not ' if negated else ''}{values}"]

    def _range(self, feature: Feature, seen: np.ndarray, low: float, high: float) -> str:
        name, show = name_of(feature), number
        if not isinstance(feature, str) and feature.operation == "low-bit":
            show = _bit
        finite = seen[np.isfinite(seen)]
        whole = bool(len(finite)) and bool((finite == np.floor(finite)).all())
        if whole:
            low, high = float(np.ceil(low)), float(np.ceil(high) - 1)
        less = "≤" if whole else "<"
        within = seen[(seen >= low) & ((seen <= high) if whole else (seen < high))]
        if low == high or (len(within) == 1 and (len(seen) <= 2 or not whole) and len(seen) > 1):
            return f"{name} = {show(float(within[0]) if len(within) else low)}"
        low, high = (
            math.copysign(math.inf, end) if abs(end) >= HUGE / 10 else end for end in (low, high)
        )
        if high == -math.inf or low == math.inf:
            return f"{name} is {'−' if high < 0 else ''}∞ or nearly"
        if low <= -HUGE:
            return f"{name} is a number" if high >= HUGE else f"{name} {less} {show(high)}"
        if high >= HUGE:
            return f"{name} ≥ {show(low)}"
        return f"{show(low)} ≤ {name} {less} {show(high)}"

    def _bins(self, feature: Feature, edges: Sequence[float], chosen: Sequence[bool]) -> str:
        """`chosen` has an entry for each bin, the first of which is for NaN."""
        ends = [-math.inf, *edges, math.inf]
        ranges: list[Range] = []
        for low, high, inside in zip(ends, ends[1:], chosen[1:], strict=False):
            if inside and ranges and ranges[-1][1] == low:
                ranges[-1] = (ranges[-1][0], high)
            elif inside:
                ranges.append((low, high))
        return self.condition(feature, ranges, chosen[0])

    def _linear(self, event: Event, score: Linear) -> str:
        if len(score.features) == 1 and score.weights[0] == 1:
            missing = (score.fills[0] >= event.threshold) == event.above
            chosen = [missing, not event.above, event.above]
            return self._bins(score.features[0], [event.threshold], chosen)
        if conjunction := self._conjunction(event, score):
            return conjunction
        order = np.argsort(-np.abs(score.weights), kind="stable")
        terms = []
        for i in order[: _SHOWN + 1]:
            weight, low, high = score.weights[i], score.lows[i], score.highs[i]
            term, seen = name_of(score.features[i]), self.seen(score.features[i])
            if np.mean((seen < low) | (seen > high)) > 0.05:
                term = f"clip({term}, {number(low)}, {number(high)})"
            elif " " in term.rpartition("]")[2] or " − " in term:
                term = f"({term})"
            terms.append(f"{'+' if weight > 0 else '−'} {abs(weight):g}·{term}".replace(" 1·", " "))
        if len(order) > _SHOWN + 1:
            terms[_SHOWN:] = [f"+ {len(order) - _SHOWN:,} more terms"]
        total = " ".join(terms).removeprefix("+ ")
        return f"{total} {'≥' if event.above else '<'} {number(event.threshold)}"

    def _conjunction(self, event: Event, score: Linear) -> str | None:
        """A sum of two-valued features at its very end says that each has one value."""
        if len(score.features) > 16 or any(len(self.seen(f)) != 2 for f in score.features):
            return None
        sign = 1 if event.above else -1
        terms = sign * np.array(score.weights) * np.array([score.lows, score.highs])
        if terms.max(axis=0).sum() - np.ptp(terms, axis=0).min() >= sign * event.threshold:
            return None
        values = np.where(terms[0] > terms[1], score.lows, score.highs).tolist()
        labels = map(self.label, score.features, values)
        return " and ".join(
            f"{name_of(f)} is {v}" for f, v in zip(score.features, labels, strict=True)
        )

    def _steps(self, event: Event, score: Steps) -> str:
        if len(score.features) == 1:
            chosen = (np.array(score.heights[0]) >= event.threshold) == event.above
            return self._bins(score.features[0], score.edges[0], chosen.tolist())
        signs = []
        for i in np.argsort([-np.ptp(heights) for heights in score.heights], kind="stable")[
            :_SHOWN
        ]:
            heights = np.array(score.heights[i]) * (1 if event.above else -1)
            chosen = heights > heights.min() + 0.7 * np.ptp(heights)
            signs.append(_bracketed(self._bins(score.features[i], score.edges[i], chosen.tolist())))
        return (
            f"a score of {len(score.features)} parts is {'≥' if event.above else '<'} "
            f"{number(event.threshold)}; the chief signs are {' and '.join(filter(None, signs))}"
        )

    def _table(self, event: Event, score: Lookup) -> str:
        negated = (event.threshold <= 0) == event.above  # unlisted patterns belong to the event
        inside = (np.array(score.heights) >= event.threshold) == event.above
        cells = [cell for cell, holds in zip(score.cells, inside, strict=True) if holds != negated]
        patterns = [self._pattern(score, cell) for cell in cells[:3]] + [""] * (len(cells) - 3)
        words = listing(
            [_bracketed(p, len(cells) > 1) for p in patterns], "or", "patterns", shown=2
        )
        return f"none of: {words}" if negated else words

    def _pattern(self, score: Lookup, cell: Sequence[int]) -> str:
        conditions = [
            self._bins(feature, edges, [each == at for each in range(len(edges) + 2)])
            for feature, edges, at in zip(score.features, score.edges, cell, strict=True)
        ]
        if len(conditions) > _SHOWN and all(" = " in c or " is " in c for c in conditions):
            names, values = zip(
                *(c.replace(" is ", " = ").split(" = ", 1) for c in conditions), strict=True
            )
            if all(name == f"{names[0][:-3]}[{i}]" for i, name in enumerate(names)):
                return f"{names[0][:-3]}[:{len(names)}] = [{', '.join(values)}]"
        return listing([_bracketed(c) for c in conditions if c], "and", "conditions", shown=8)

    def _rules(self, event: Event, score: Rules) -> str:
        sign = 1 if event.above else -1
        rules = sorted(score.rules, key=lambda rule: -sign * rule.height)
        if score.trees > 1:
            return (
                f"the score of {score.trees} boosted trees is {'≥' if event.above else '<'} "
                f"{number(event.threshold)}; the chief sign is "
                + self._rule(score, rules[0].conditions)
            )
        chosen = [rule for rule in rules if (rule.height >= event.threshold) == event.above]
        words = [_bracketed(self._rule(score, rule.conditions), len(chosen) > 1) for rule in chosen]
        return listing(words, "or", "rules", shown=2)

    def _rule(self, score: Rules, conditions: Sequence[tuple[int, float, bool]]) -> str:
        words = []
        for row in dict.fromkeys(row for row, _, _ in conditions):
            lows = [edge for at, edge, answer in conditions if at == row and answer]
            highs = [edge for at, edge, answer in conditions if at == row and not answer]
            low, high = max(lows, default=-math.inf), min(highs, default=math.inf)
            ranges = [(low, high)] if low < high else []
            words.append(_bracketed(self.condition(score.features[row], ranges, not lows)))
        return " and ".join(filter(None, words))


def _around(centre: float, near: float, far: float) -> list[Range]:
    """The values whose distance from the centre is in this range."""
    if near <= 0:
        return [(math.nextafter(centre - far, math.inf), centre + far)]
    return [(centre - far, math.nextafter(centre - near, math.inf)), (centre + near, centre + far)]


def _bracketed(words: str, always: bool = False) -> str:
    return f"({words})" if always or " or " in words.replace("missing or NaN", "") else words
