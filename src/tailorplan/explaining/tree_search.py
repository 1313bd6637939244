"""Search for the small tree whose actions have the highest total value (Zhou, Athey and Wager, 2023).

An exact search is out of reach beyond two levels. This one grows too large a tree greedily, prunes it
exactly, and improves one question at a time with the rest fixed (Carreira-Perpiñán and Tavallali, 2018). It
escapes local optima by iterated local search: it puts a random question at a random node, and improves that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

_SEARCH_ROWS = 5000
_TOLERANCE = 0.03  # of the loss: so much worse a tree may be the next to change
_PATIENCE = 30  # trials in a row that find nothing better
_ROUNDS = 2
_SMALLEST_LEAF = 0.01  # of the rows
_LEAF_COST = 0.002  # of what the best single action loses
_MOST_AXES = 40


@dataclass(frozen=True, eq=False)
class Menu:
    """The J questions that can be asked about one column, whose values fall into B bins."""

    bins: np.ndarray  # (m,) each row's
    says_yes: np.ndarray  # (J, B) bool
    complexity: np.ndarray  # (J,) what asking costs, in leaves, so that a round number wins a close call


@dataclass(frozen=True)
class Split:
    """A question, as a menu and a position in it. A branch that is None is a leaf."""

    question: tuple[int, int]
    no: "Split | None" = None
    yes: "Split | None" = None


Scored = tuple[float, Split | None]


def best_tree(menus: Sequence[Menu], gains: np.ndarray, leaves: int, trials: int) -> Split | None:
    """A tree of at most `leaves`, for rows whose actions are worth `gains` (m, A), from at most `trials`."""
    if not menus:
        return None
    rng, rows = np.random.default_rng(0), np.arange(len(gains))
    some, kept = rng.permutation(rows)[:_SEARCH_ROWS], dict(enumerate(menus))
    if len(menus) > _MOST_AXES:
        kept = {menu: menus[menu] for menu, _ in _Search(kept, gains).promising(rows)[:_MOST_AXES]} or kept
    search = _Search({key: replace(menu, bins=menu.bins[some]) for key, menu in kept.items()}, gains[some])
    best = current = search.improved(leaves, None)
    stalled = 0
    while (trials := trials - 1) >= 0 and stalled < _PATIENCE and not search.is_near_perfect(best, leaves):
        found = search.improved(leaves, search.perturbed(search.rows, current[1], rng))
        if found[0] > best[0] * (1 + _TOLERANCE):  # scores are losses, so none is positive
            current = found
        best, stalled = (found, 0) if found[0] > best[0] * (1 - 1e-9) else (best, stalled + 1)
    return _Search(kept, gains).improved(leaves, best[1])[1]


class _Search:
    def __init__(self, menus: dict[int, Menu], gains: np.ndarray) -> None:
        self._menus, self._gains = menus, gains - gains.max(1, keepdims=True)
        starts = np.cumsum([0, *(menu.says_yes.shape[1] for menu in menus.values())])
        self._bins = np.column_stack([menu.bins for menu in menus.values()]).astype(np.int32) + starts[:-1]
        self._says_yes = sparse.block_diag(
            [sparse.csr_array(m.says_yes) for m in menus.values()], "csr", float
        )
        self._questions = [(key, j) for key, menu in menus.items() for j in range(len(menu.says_yes))]
        self._menu_of = np.array([key for key, _ in self._questions])
        self._leaf_cost = -_LEAF_COST * self._gains.sum(0).max() + 1e-12
        self._costs = self._leaf_cost * np.concatenate([menu.complexity for menu in menus.values()])
        self.rows, self._fewest = np.arange(len(gains)), max(1, _SMALLEST_LEAF * len(gains))

    def improved(self, leaves: int, tree: Split | None) -> Scored:
        """A local optimum near `tree`."""
        rows, depth = self.rows, int(np.log2(leaves)) + 2
        for _ in range(_ROUNDS):
            tree = self._pruned(rows, leaves, tree, depth, 2 if tree else depth)[-1][1]
            tree = self._refined(rows, self._refined(rows, tree))
        return self._pruned(rows, leaves, tree, 0, 0)[-1]

    def is_near_perfect(self, scored: Scored, leaves: int) -> bool:
        """Whether a tree loses no more than a full one would cost."""
        return -scored[0] <= leaves * self._leaf_cost

    def perturbed(self, rows: np.ndarray, tree: Split | None, rng: np.random.Generator) -> Split | None:
        """With a promising question, or one that halves the rows, in place of some node's, or above it."""
        if tree is not None and rng.random() < 0.6:
            said = self._answers(tree.question, rows)
            if rng.random() < said.mean():
                return replace(tree, yes=self.perturbed(rows[said], tree.yes, rng))
            return replace(tree, no=self.perturbed(rows[~said], tree.no, rng))
        if not (questions := self.promising(rows)):
            return tree
        menu, j = questions[min(rng.geometric(0.2), len(questions)) - 1]
        if rng.random() < 0.5:
            bins, says_yes = self._menus[menu].bins[rows], self._menus[menu].says_yes
            shares = says_yes @ np.bincount(bins, minlength=says_yes.shape[1]) / len(rows)
            j = int(np.abs(shares - rng.uniform(0.3, 0.7)).argmin())
        return Split((menu, j), *[tree if rng.random() < 0.5 else None] * 2)

    def _pruned(
        self, rows: np.ndarray, leaves: int, tree: Split | None, depth: int, beyond: int
    ) -> list[Scored]:
        """The best subtrees with at most 1, 2, 3, ... leaves, of `tree` grown greedily past its own.

        It grows to `depth`, but by no more than `beyond` levels below a leaf.
        """
        alone = float(self._gains[rows].sum(0).max())
        best: list[Scored] = [(alone, None)] * leaves
        if leaves == 1 or -alone <= self._leaf_cost:
            return best
        if tree is None:
            if (levels := min(depth, beyond, leaves - 1)) <= 0:
                return best
            if not (questions := self.promising(rows) if levels > 1 else self._greedy(rows)):
                return best
            tree, beyond = Split(questions[0]), beyond - 1
        said = self._answers(tree.question, rows)
        if min(said.sum(), (~said).sum()) < self._fewest:
            return self._pruned(rows, leaves, tree.yes if said.mean() > 0.5 else tree.no, depth, beyond)
        no = self._pruned(rows[~said], leaves - 1, tree.no, depth - 1, beyond)
        yes = self._pruned(rows[said], leaves - 1, tree.yes, depth - 1, beyond)
        cost = self._leaf_cost + self._cost(tree.question)
        for k in range(1, leaves):
            i = max(range(k), key=lambda i: no[i][0] + yes[k - 1 - i][0])
            if (score := no[i][0] + yes[k - 1 - i][0] - cost) > alone:
                best[k] = score, Split(tree.question, no[i][1], yes[k - 1 - i][1])
        return best

    def promising(self, rows: np.ndarray) -> list[tuple[int, int]]:
        """For each column, the question that best separates the rows' centred gains, best first.

        Value alone would miss a question that pays only after the next one.
        """
        gains = self._gains[rows]
        lost = gains[:, gains.sum(0).argmax()]
        clipped = np.maximum(gains, 2 * lost.sum() / max(np.count_nonzero(lost), 1))
        contrast, sizes, possible = self._sums(rows, clipped - clipped.mean(0))
        separation = (contrast**2).sum(1) / np.maximum(sizes * (len(rows) - sizes), 1)
        ranked = np.flatnonzero(possible)[np.argsort(-separation[possible], kind="stable")]
        return [self._questions[j] for j in ranked[np.sort(np.unique(self._menu_of[ranked], True)[1])]]

    def _greedy(self, rows: np.ndarray) -> list[tuple[int, int]]:
        """The question that is worth most if no other follows it, if any may be asked."""
        gains = self._gains[rows]
        yes, _, possible = self._sums(rows, gains)
        value = np.where(possible, yes.max(1) + (gains.sum(0) - yes).max(1) - self._costs, -np.inf)
        return [self._questions[value.argmax()]] if possible.any() else []

    def _refined(self, rows: np.ndarray, tree: Split | None) -> Split | None:
        """From the root down, ask the question that best sends the rows to the two branches as they are."""
        if tree is None:
            return None
        said = self._answers(tree.question, rows)
        by_no, by_yes = (self._row_gains(b, rows, own) for b, own in ((tree.no, ~said), (tree.yes, said)))
        sums, _, possible = self._sums(rows, (by_yes - by_no)[:, None])
        lead = (by_yes - by_no).sum()
        scores = np.column_stack([sums[:, 0], lead - sums[:, 0]]) - self._costs[:, None]
        scores[~possible] = -np.inf
        if scores.max() - self._leaf_cost <= max(lead, 0):  # one branch does as well for all the rows
            return self._refined(rows, tree.yes if lead > 0 else tree.no)
        j, swapped = divmod(int(scores.argmax()), 2)
        no, yes = (tree.yes, tree.no) if swapped else (tree.no, tree.yes)
        said = self._answers(question := self._questions[j], rows)
        return Split(question, self._refined(rows[~said], no), self._refined(rows[said], yes))

    def _row_gains(self, tree: Split | None, rows: np.ndarray, own: np.ndarray) -> np.ndarray:
        """What each row would gain in this tree, whose leaves act for the rows that are its `own`."""
        if tree is None:
            return self._gains[rows, self._gains[rows[own]].sum(0).argmax()]
        paid, said = np.empty(len(rows)), self._answers(tree.question, rows)
        for branch, side in ((tree.no, ~said), (tree.yes, said)):
            paid[side] = self._row_gains(branch, rows[side], own[side])
        return paid

    def _sums(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each question, the sum of `columns` and the count over its yes rows, and if it may be asked."""
        bins = self._bins[rows]
        members = sparse.csc_array(
            (np.ones(bins.size), bins.ravel(), np.arange(0, bins.size + 1, bins.shape[1])),
            shape=(self._says_yes.shape[1], len(rows)),
        )
        sums = self._says_yes @ (members @ np.column_stack([columns, np.ones(len(rows))]))
        sizes = sums[:, -1]
        return sums[:, :-1], sizes, np.minimum(sizes, len(rows) - sizes) >= self._fewest

    def _answers(self, question: tuple[int, int], rows: np.ndarray) -> np.ndarray:
        menu = self._menus[question[0]]
        return menu.says_yes[question[1]][menu.bins[rows]]

    def _cost(self, question: tuple[int, int]) -> float:
        return self._leaf_cost * self._menus[question[0]].complexity[question[1]]
