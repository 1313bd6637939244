"""The assignment of highest total value within limits: arrays in, arrays out.

The linear programme has a row for each case, but few prices. So it is solved on buckets of cases, and a
bucket is split wherever its cases' best actions differ at the resulting prices. When none is split,
those prices prove the solution optimal for the cases themselves (aggregation and disaggregation).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tailorplan._runtime.compiling import kernel
from tailorplan.errors import InputError

_FEW_CASES = 400  # these start in a bucket each
_WIDE = 32  # limited actions, from which the simplex method and a search of all rows are too slow
_MOST_NODES = 2_000  # of the search for whole cases within a budget


@dataclass(frozen=True, eq=False)
class Limit:
    """In each group of rows, the actions given may use at most so much."""

    use: np.ndarray  # (A,) not negative: 1 for an action that is counted, or each action's cost
    most: np.ndarray  # (G,)
    group: np.ndarray  # (m,) from 0 to G - 1
    name: str = "the limit"

    def used(self, actions: np.ndarray) -> np.ndarray:
        """(G,) what the actions (m,) use."""
        return np.bincount(self.group, self.use[actions], len(self.most))

    def holds(self, actions: np.ndarray) -> bool:
        return bool((self.used(actions) <= self.most * (1 + 1e-12)).all())


@dataclass(frozen=True, eq=False)
class Allocation:
    """Actions for m rows, as positions.

    `priority` is what a row gains from its limited action over its best other one, unlimited if it has any.
    For a row that gets none, it is the gain from the one that it comes closest to getting. It is inf for a
    row with no other action, and -inf for one with no limited action.
    """

    actions: np.ndarray  # (m,)
    next_best: np.ndarray  # (m,) the best other action at the dual prices; -1 if there is none
    priority: np.ndarray  # (m,)


def allocate(penalised: np.ndarray, limits: Sequence[Limit]) -> Allocation:
    """The best actions within `limits`, for `penalised` (m, A) that are -inf where an action is closed."""
    actions, charges = assign(penalised, limits)
    row, limited = np.arange(len(penalised)), is_limited(limits, penalised.shape[1])
    net = penalised - charges
    net[row, actions] = -np.inf
    next_best = _best(net, np.ones_like(limited))
    wanted = np.where(limited[actions], actions, _best(net, limited))
    unlimited = _best(penalised, ~limited)
    instead = np.where(unlimited >= 0, unlimited, next_best)
    gain = penalised[row, wanted] - np.where(instead >= 0, penalised[row, instead], -np.inf)
    return Allocation(actions, next_best, np.where(wanted >= 0, gain, -np.inf))


def assign(penalised: np.ndarray, limits: Sequence[Limit]) -> tuple[np.ndarray, np.ndarray]:
    """The best actions (m,) within `limits`, and the dual price (m, A) of each action to each row.

    A limited action goes only to rows that gain by it, or have no unlimited one. Counts are met exactly
    and optimally. A budget is a knapsack: it is never exceeded, and past a few hundred rows or a few dozen
    limited actions the total may fall short of the best by about one row's gain.
    """
    limited = is_limited(limits, penalised.shape[1])
    columns, fallback = np.flatnonzero(limited), _best(penalised, ~limited)
    gains = np.empty((len(penalised), 1 + len(columns)))  # over the fallback, which comes first
    base = np.where(fallback >= 0, penalised[np.arange(len(penalised)), fallback], 0)
    gains[:, 0] = np.where(fallback >= 0, 0, -np.inf)
    for k, action in enumerate(columns, 1):
        gain = penalised[:, action] - base
        gains[:, k] = np.where(gain > gains[:, 0], gain, -np.inf)

    def as_actions(chosen: np.ndarray) -> np.ndarray:
        return np.where(chosen > 0, np.append(0, columns)[chosen], fallback)

    actions = as_actions(_best(gains, np.ones(gains.shape[1], bool)))
    if all(limit.holds(actions) for limit in limits):
        return actions, np.zeros(penalised.shape)
    chosen, prices = _solve(gains, [replace(each, use=np.append(0, each.use[columns])) for each in limits])
    return as_actions(chosen), _charges(limits, prices, slice(None))


def is_limited(limits: Sequence[Limit], n_actions: int) -> np.ndarray:
    """(A,) the actions that use some of any limit."""
    return sum((limit.use for limit in limits), np.zeros(n_actions)) > 0


def crossed(codes: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
    """(m,) codes from 0 for the combinations that occur of several codes (m,)."""
    cell = np.zeros(n_rows, np.int64)
    for code in codes:
        if top := int(code.max(initial=0)):
            cell = cell * (top + 1) + code
            if cell.max() > 4 * n_rows:
                cell = np.unique(cell, return_inverse=True)[1]
    return (np.cumsum(np.bincount(cell) > 0) - 1)[cell] if cell.any() else cell


@kernel
def _best(penalised: np.ndarray, among: np.ndarray) -> np.ndarray:
    """(m,) each row's best open action of those marked in `among` (A,), or -1."""
    found = np.empty(len(penalised), np.int64)
    for row in range(len(penalised)):
        best, highest = -1, -np.inf
        for k in range(len(among)):
            if among[k]:
                best += (penalised[row, k] > highest) * (k - best)  # a branch here would be mispredicted
                highest = max(highest, penalised[row, k])
        found[row] = best
    return found


def _charges(limits: Sequence[Limit], prices: list[np.ndarray], rows: slice | np.ndarray) -> np.ndarray:
    """(rows, A) what each action costs these rows, at each limit's prices (G,)."""
    own = np.column_stack([price[limit.group[rows]] for limit, price in zip(limits, prices, strict=True)])
    return own @ np.array([limit.use for limit in limits])


def _solve(gains: np.ndarray, limits: list[Limit]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each row's column of `gains` (m, K), and each limit's prices (G,)."""
    n_rows, width = gains.shape
    kinds = [np.arange(n_rows)] if n_rows <= _FEW_CASES else np.isfinite(gains).T
    bucket = crossed([*(limit.group for limit in limits), *kinds], n_rows)
    charges, programme = np.zeros((bucket.max() + 1, width)), None
    while True:
        sums, sizes, member = _split(gains, bucket, charges)
        if programme is not None and len(sizes) == len(charges):
            break
        programme = _Programme(sums / sizes[:, None], sizes, limits, member)
        counts, prices = programme.relaxed()
        charges = _charges(limits, prices, member)
    if np.abs(counts - counts.round()).max() > 1e-6:
        counts = programme.whole(counts)
    return _hand_out(bucket, counts.round().astype(np.int64)), prices


class _Programme:
    """How many of each bucket get each action, from their mean `gains` (B, K) and a `member` of each."""

    def __init__(self, gains: np.ndarray, sizes: np.ndarray, limits: list[Limit], member: np.ndarray) -> None:
        from scipy import sparse

        self.shape, self.open, self.sizes, self.limits = gains.shape, np.isfinite(gains), sizes, limits
        bucket, action = np.nonzero(self.open)
        # The solver's tolerances are absolute, so gains and uses are brought near 1.
        self.unit = np.median(np.abs(gains[self.open & (gains != 0)])) if gains[self.open].any() else 1.0
        self.units = [limit.use.max() or 1.0 for limit in limits]
        self.loss, variable = -gains[self.open] / self.unit, np.arange(len(bucket))
        self.members = sparse.csr_array((np.ones(len(bucket)), (bucket, variable)))
        self.uses = sparse.vstack(
            [
                sparse.csr_array(
                    (limit.use[action] / unit, (limit.group[member[bucket]], variable)),
                    (len(limit.most), len(bucket)),
                )
                for limit, unit in zip(limits, self.units, strict=True)
            ]
        )
        self.most = np.concatenate([each.most / unit for each, unit in zip(limits, self.units, strict=True)])

    def relaxed(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """Counts (B, K) that may be fractions, and each limit's prices (G,)."""
        from scipy.optimize import linprog

        method, options = ("highs-ipm", {"presolve": False}) if self.shape[1] > _WIDE else ("highs-ds", {})
        found = linprog(
            self.loss, self.uses, self.most, self.members, self.sizes, method=method, options=options
        )
        counts, ends = self._counts(found), np.cumsum([len(limit.most) for limit in self.limits])
        duals = np.split(-found.ineqlin.marginals.clip(max=0) * self.unit, ends[:-1])
        return counts, [dual / unit for dual, unit in zip(duals, self.units, strict=True)]

    def whole(self, relaxed: np.ndarray) -> np.ndarray:
        """Counts (B, K) of whole cases. Of many actions, first try to change only what `relaxed` splits."""
        from scipy.optimize import milp

        constraints = [(self.uses, -np.inf, self.most), (self.members, self.sizes, self.sizes)]
        options = {"mip_rel_gap": 1e-6, "node_limit": _MOST_NODES}
        search = partial(milp, self.loss, integrality=1, constraints=constraints, options=options)
        if self.shape[1] > _WIDE:
            split = (np.abs(relaxed - relaxed.round()) > 1e-6).any(1, keepdims=True)
            bounds = [np.where(split, end, relaxed.round())[self.open] for end in (0, np.inf)]
            if (found := search(bounds=bounds)).x is not None:
                return self._counts(found)
        return self._counts(search())

    def _counts(self, found: Any) -> np.ndarray:
        if found.x is None:
            names = " and ".join(dict.fromkeys(limit.name for limit in self.limits))
            raise InputError(
                f"No assignment keeps to {names}: too many cases may get only limited actions. Raise a "
                "limit, or leave every case an action with no limit or cost."
            )
        counts = np.zeros(self.shape)
        counts[self.open] = found.x
        return counts


@kernel
def _split(gains: np.ndarray, bucket: np.ndarray, charges: np.ndarray) -> tuple[np.ndarray, ...]:
    """Split each bucket, in place, by its rows' best action net of its `charges` (B, K).

    Returns the new buckets' summed gains, their sizes and a row of each. They are numbered as first met.
    """
    width, count = gains.shape[1], 0
    room, number = min(charges.size, len(gains)), np.full(charges.shape, -1)
    sums, sizes, member = np.zeros((room, width)), np.zeros(room), np.zeros(room, np.int64)
    for row in range(len(bucket)):
        old, best, highest = np.uint64(bucket[row]), 0, -np.inf  # unsigned, so that numba adds no wraparound
        for k in range(width):
            net = gains[row, k] - charges[old, k]
            best += (net > highest) * (k - best)
            highest = max(highest, net)
        if number[old, best] < 0:
            number[old, best], member[count] = count, row
            count += 1
        bucket[row] = new = np.uint64(number[old, best])
        sizes[new] += 1
        for k in range(width):
            sums[new, k] += gains[row, k]
    return sums[:count], sizes[:count], member[:count]


def _hand_out(bucket: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(m,) each row's column, from each bucket's `counts` (B, K). Of rows that tie, the first are served."""
    chosen, mixed = counts.argmax(1)[bucket], np.count_nonzero(counts, 1) > 1
    rows, backward = np.flatnonzero(mixed[bucket]), np.arange(counts.shape[1])[::-1]
    chosen[rows[bucket[rows].argsort(kind="stable")]] = np.repeat(
        np.tile(backward, mixed.sum()), counts[mixed, ::-1].ravel()
    )
    return chosen
