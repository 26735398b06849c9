"""Learners of interactions: one decision tree, which reads as rules, and boosted trees."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dpaudit.outputs.events import Rule, Rules
from dpaudit.search import policy
from dpaudit.search.learners.single import log_ratios, rounded
from dpaudit.search.learners.study import FeatureMatrix, Learned

_Conditions = tuple[tuple[int, float, bool], ...]


def _examples(table: FeatureMatrix, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Trees see bins, not values, so that they split only where `cuts` allows."""
    runs = min(*table.splits, most)
    bins = np.concatenate([side[:, :runs] for side in table.bins], axis=1).T
    return np.ascontiguousarray(bins, dtype=np.float32), np.arange(2 * runs) < runs


def _leaves(
    tree: Any, table: FeatureMatrix, node: int = 0, path: _Conditions = ()
) -> dict[int, _Conditions]:
    if tree.children_left[node] < 0:
        return {node: path}
    row = int(tree.feature[node])
    edge = float([-np.inf, *table.edges[row]][int(tree.threshold[node])])  # bin 0 is NaN
    below = _leaves(tree, table, tree.children_left[node], (*path, (row, edge, False)))
    return below | _leaves(tree, table, tree.children_right[node], (*path, (row, edge, True)))


def _learned(
    table: FeatureMatrix, rules: list[Rule], trees: int, merit: float
) -> Iterator[Learned]:
    used = sorted({row for rule in rules for row, _, _ in rule.conditions})
    if used:
        renumbered = tuple(
            Rule(tuple((used.index(c[0]), c[1], c[2]) for c in rule.conditions), rule.height)
            for rule in rules
        )
        score = Rules(tuple(table.features[row] for row in used), renumbered, trees)
        first, second = (score.of_table(side[used]) for side in table.held_out(table.sides))
        yield Learned(score, (first, second), merit=merit)


def tree(table: FeatureMatrix) -> Iterator[Learned]:
    from sklearn.tree import DecisionTreeClassifier

    examples, labels = _examples(table, 2**14)
    leaves = int(np.clip(np.sqrt(len(labels)) / 4, 4, 24))
    model = DecisionTreeClassifier(
        criterion="entropy", max_leaf_nodes=leaves, min_samples_leaf=10, random_state=0
    ).fit(examples, labels)
    nodes = model.tree_.node_count
    cells = [model.apply(side.T.astype(np.float32)) for side in table.training(table.bins)]
    first, second = (np.bincount(side, minlength=nodes) for side in cells)
    heights = rounded(log_ratios(first, second, table.splits, table.gains(cells, nodes)))
    rules = [Rule(path, heights[leaf]) for leaf, path in _leaves(model.tree_, table).items()]
    yield from _learned(table, rules, 1, merit=policy.MERIT_FITTED)


def boosted(table: FeatureMatrix) -> Iterator[Learned]:
    from sklearn.ensemble import GradientBoostingClassifier

    model = GradientBoostingClassifier(
        n_estimators=24, learning_rate=0.4, max_depth=3, min_samples_leaf=20, random_state=0
    ).fit(*_examples(table, 2**17 // len(table)))
    rules = [
        Rule(path, round(float(stage.tree_.value[leaf, 0, 0]) * model.learning_rate, 5))
        for stage in model.estimators_[:, 0]
        for leaf, path in _leaves(stage.tree_, table).items()
    ]
    yield from _learned(table, rules, len(model.estimators_), merit=policy.MERIT_BOOSTED)
