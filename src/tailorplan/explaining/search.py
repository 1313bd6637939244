"""Search for the small tree whose actions have the highest total value (Zhou, Athey and Wager, 2023).

An exact search is out of reach beyond two levels. This one follows a few promising questions at each node,
shares the leaves among the branches exactly, and then improves one question at a time with the rest fixed
(Carreira-Perpiñán and Tavallali, 2018).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

_WIDTHS = (4, 3, 2)  # the questions to follow at each of the top levels; one below them
_ROUNDS = 3
_SMALLEST_LEAF = 0.01  # of the rows
_LEAF_COST = 0.002  # of what the best single action loses
_MOST_AXES = 40


@dataclass(frozen=True, eq=False)
class Menu:
    """The J questions that can be asked about one column, whose values fall into B bins."""

    bins: np.ndarray  # (m,) each row's
    says_yes: np.ndarray  # (J, B) bool
    clumsiness: np.ndarray  # (J,) what asking costs, in leaves, so that a round number wins a close call


@dataclass(frozen=True)
class Split:
    """A question, as a menu and a position in it. A branch that is None is a leaf."""

    question: tuple[int, int]
    no: "Split | None" = None
    yes: "Split | None" = None


Frontier = list[tuple[float, Split | None]]
"""The best score and tree found with at most 1, 2, 3, ... leaves."""


def best_tree(menus: Sequence[Menu], gains: np.ndarray, leaves: int) -> Split | None:
    """A tree of at most `leaves`, for rows whose actions are worth `gains` (m, A)."""
    if not menus:
        return None
    search, rows, tree = _Search(dict(enumerate(menus)), gains), np.arange(len(gains)), None
    if len(menus) > _MOST_AXES:
        kept = {menu for menu, _ in search.promising(rows, _MOST_AXES)}
        search = _Search({menu: menus[menu] for menu in sorted(kept)}, gains)
    depth = int(np.log2(leaves)) + 2
    for _ in range(_ROUNDS):
        before, tree = tree, search.grown(rows, leaves, depth, tree, _WIDTHS)[-1][1]
        for _ in range(_ROUNDS):
            tree = search.refined(rows, tree)
        if tree == before:
            break
    return tree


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
        self._costs = self._leaf_cost * np.concatenate([menu.clumsiness for menu in menus.values()])
        self._fewest = max(1, _SMALLEST_LEAF * len(gains))

    def grown(
        self, rows: np.ndarray, leaves: int, depth: int, hint: Split | None, widths: tuple[int, ...]
    ) -> Frontier:
        """The best trees over the promising questions and those of the tree `hint`."""
        alone = float(self._gains[rows].sum(0).max())
        best: Frontier = [(alone, None)] * leaves
        if leaves == 1 or -alone <= self._leaf_cost:
            return best
        questions = self.promising(rows, widths[0] if widths else 1) if depth > 0 else []
        for question in dict.fromkeys([*([hint.question] if hint else []), *questions]):
            said, cost = self._answers(question, rows), self._leaf_cost + self._cost(question)
            hints = (hint.no, hint.yes) if hint and hint.question == question else (None, None)
            # Beside a tree to improve on, the search is wide only along that tree.
            narrower = widths[1:] if hint is None else widths[-1:] * (hint.question == question)
            no, yes = (
                self.grown(side, leaves - 1, depth - 1, below, narrower)
                for side, below in zip((rows[~said], rows[said]), hints, strict=True)
            )
            for k in range(1, leaves):
                i = max(range(k), key=lambda i: no[i][0] + yes[k - 1 - i][0])
                if (score := no[i][0] + yes[k - 1 - i][0] - cost) > best[k][0]:
                    best[k] = score, Split(question, no[i][1], yes[k - 1 - i][1])
        return best

    def promising(self, rows: np.ndarray, count: int) -> list[tuple[int, int]]:
        """Questions about different columns that best part the rows' preferences, and the most valuable.

        Value alone is blind to a question that pays only after the next one.
        """
        gains = self._gains[rows]
        lost = gains[:, gains.sum(0).argmax()]
        liking = np.maximum(gains, 2 * lost.sum() / max(np.count_nonzero(lost), 1))
        sums, sizes, possible = self._sums(rows, np.hstack([gains, liking - liking.mean(0)]))
        if not possible.any():
            return []
        yes, contrast = np.hsplit(sums, 2)
        value = yes.max(1) + (gains.sum(0) - yes).max(1) - self._costs
        parting = (contrast**2).sum(1) / np.maximum(sizes * (len(rows) - sizes), 1)
        ranked = np.flatnonzero(possible)[np.argsort(-parting[possible], kind="stable")]
        picked = list(ranked[np.sort(np.unique(self._menu_of[ranked], return_index=True)[1])])
        if value[richest := np.where(possible, value, -np.inf).argmax()] > lost.sum() + self._leaf_cost:
            picked.insert(0, richest)
        return [self._questions[j] for j in list(dict.fromkeys(picked))[:count]]

    def refined(self, rows: np.ndarray, tree: Split | None) -> Split | None:
        """From the root down, ask the question that best sends the rows to the two branches as they are."""
        if tree is None:
            return None
        said = self._answers(tree.question, rows)
        by_no, by_yes = (self._paid(b, rows, own) for b, own in ((tree.no, ~said), (tree.yes, said)))
        sums, _, possible = self._sums(rows, (by_yes - by_no)[:, None])
        if not possible.any():
            return None
        scores = np.column_stack([sums[:, 0], (by_yes - by_no).sum() - sums[:, 0]]) - self._costs[:, None]
        j, swapped = divmod(int(np.where(possible[:, None], scores, -np.inf).argmax()), 2)
        no, yes = (tree.yes, tree.no) if swapped else (tree.no, tree.yes)
        said = self._answers(question := self._questions[j], rows)
        return Split(question, self.refined(rows[~said], no), self.refined(rows[said], yes))

    def _paid(self, tree: Split | None, rows: np.ndarray, own: np.ndarray) -> np.ndarray:
        """What each row would gain in this tree, whose leaves act for the rows that are its `own`."""
        if tree is None:
            return self._gains[rows, self._gains[rows[own]].sum(0).argmax()]
        paid, said = np.empty(len(rows)), self._answers(tree.question, rows)
        for branch, side in ((tree.no, ~said), (tree.yes, said)):
            paid[side] = self._paid(branch, rows[side], own[side])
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
        return self._leaf_cost * self._menus[question[0]].clumsiness[question[1]]
