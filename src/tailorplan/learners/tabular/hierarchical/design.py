"""Which effects each step, state, action and next state shares with the others."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailorplan.learners.tabular.oracle import Rows

_MOST_PHASES = 16
_MOST_SLOTS = 30_000
_MOST_THIN = 3000  # effects in a group, beyond which each needs some rows
_ROWS_AN_EFFECT = 4
_SHIFTING = ("action", "level", "dose", "state")

Factor = tuple[np.ndarray | int, np.ndarray | float]
"""For each slot, the category that it falls in and the number that multiplies that category's effect."""


@dataclass(frozen=True, eq=False)
class Group:
    """Effects with one prior variance. Effect b adds `values[i]` times itself to each of its `slots[i]`."""

    kind: str  # what they act on: "score", "shift" or "inner"
    cell: str  # how they tell cells apart
    move: str  # how they tell outcomes apart
    codes: np.ndarray  # (effects,) rising; they stay the same when the support grows
    counts: np.ndarray  # (effects,) slots for each
    slots: np.ndarray
    values: np.ndarray
    plain: bool = False  # it tells actions or pairs apart, and assumes nothing about them

    @classmethod
    def of(cls, kind: str, cell: str, move: str, slots: np.ndarray, *factors: Factor) -> "Group":
        code, value = np.zeros(len(slots), np.int64), np.ones(len(slots), np.float32)
        for category, number in factors:
            code, value = code * 2**25 + category, value * np.float32(number)
        order = np.flatnonzero(value)
        order = order[code[order].argsort(kind="stable")]
        codes, counts = np.unique(code[order], return_counts=True)
        return cls(kind, cell, move, codes, counts, slots[order].astype(np.int32), value[order])

    @property
    def stepped(self) -> bool:
        return "step" in self.cell

    @property
    def name(self) -> str:
        return f"{self.kind}: {self.cell}, {self.move}"


@dataclass(frozen=True, eq=False)
class Design:
    """The slots of one part.

    An outcome is an edge or, for rewards, a stand-in for a pair's unrecorded next states. A phase is a
    step or, over a long horizon, a run of steps. Each phase has a slot for every outcome and then one
    for every pair, which holds the pair's shift of the second layer. A block of the same form comes
    before the phases, and holds what all of them share.
    """

    rows: Rows
    rewards: bool

    @cached_property
    def _stand_ins(self) -> tuple[np.ndarray, np.ndarray]:
        """The codes 2 * pair + censored that occur, and each row's outcome."""
        rows, unknown = self.rows, self.rows.edge < 0
        codes, which = np.unique((2 * rows.pair + ~rows.at_horizon)[unknown], return_inverse=True)
        outcome = rows.edge.copy()
        outcome[unknown] = len(rows.support) + which
        return codes, outcome

    @property
    def outcome(self) -> np.ndarray:
        return self._stand_ins[1]

    @cached_property
    def owner(self) -> np.ndarray:
        """Each outcome's pair."""
        return np.append(self.rows.support.pair, self._stand_ins[0] // 2)

    @cached_property
    def arrival(self) -> np.ndarray:
        """Each outcome's next state: S for the end, and S + 1 for one lost to censoring."""
        support = self.rows.support
        return np.append(support.next_state, support.n_states + self._stand_ins[0] % 2)

    @cached_property
    def pairs(self) -> np.ndarray:
        """The pairs that have a slot: all, unless most have no outcome."""
        owners, count = np.unique(self.owner), len(self.rows.support.offsets) - 1
        return owners if count - len(owners) > _MOST_SLOTS // 2 else np.arange(count)

    @property
    def block(self) -> int:
        return len(self.owner) + len(self.pairs)

    @cached_property
    def pair_places(self) -> np.ndarray:
        """(S * A,) each pair's position in `pairs`."""
        return np.searchsorted(self.pairs, np.arange(len(self.rows.support.offsets) - 1))

    def saved_slots(self, slots: np.ndarray) -> np.ndarray:
        """These slots as a saved part numbers them, where every pair has one."""
        block, place = np.divmod(slots, self.block)
        places = np.append(np.arange(len(self.owner)), len(self.owner) + self.pairs)
        return block * (len(self.owner) + len(self.rows.support.offsets) - 1) + places[place]

    @cached_property
    def phases(self) -> np.ndarray:
        """(H,) each step's phase. The last step always has its own."""
        horizon = self.rows.horizon
        count = min(horizon, _MOST_PHASES, max(2, _MOST_SLOTS // self.block))
        return np.arange(horizon) * (count - 1) // max(horizon - 1, 1)

    @cached_property
    def cells(self) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        """The phase (C,) and outcome (C,) of each combination that occurs, and (m,) each row's."""
        key = self.phases[self.rows.step] * len(self.owner) + self.outcome
        occurs = np.bincount(key) > 0
        return np.divmod(np.flatnonzero(occurs), len(self.owner)), (occurs.cumsum() - 1)[key]

    def substitutes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each edge's stand-in, and the share of its reward that comes from there.

        Both are (2, E): before the last step, and at it.
        """
        rows, (codes, _) = self.rows, self._stand_ins
        support, last = rows.support, rows.at_horizon
        stand_in, share = np.tile(np.arange(len(support)), (2, 1)), np.zeros((2, len(support)), np.float32)
        for at_last, comparable in enumerate((~last & ((rows.edge < 0) | rows.continues[rows.edge]), last)):
            found = np.full(len(support.offsets) - 1, -1)
            kind = np.flatnonzero(codes % 2 != at_last)
            found[codes[kind] // 2] = len(support) + kind
            seen = np.bincount(rows.pair[comparable], minlength=len(found))
            unknown = np.bincount(rows.pair[comparable & (rows.edge < 0)], minlength=len(found))
            edges = np.flatnonzero((found[support.pair] >= 0) & (rows.continues | bool(at_last)))
            stand_in[at_last, edges] = found[support.pair[edges]]
            share[at_last, edges] = (unknown / seen.clip(1))[support.pair[edges]]
        same = [0, int(last.any())]  # with no row at the horizon, the last step is like the others
        return stand_in[same], share[same]

    @cached_property
    def scores(self) -> list[Group]:
        """The effects on an outcome's score: the ways to describe a cell, by those to describe a move."""
        groups = self._groups(np.arange(len(self.owner)), self.owner, self._moves, "score")
        plain = [(cell, self._plainest_move) for cell in ("action", "pair")]
        most = max(_MOST_THIN, len(self.rows.pair) // _ROWS_AN_EFFECT)
        marked = (replace(g, plain=(g.cell, g.move) in plain) for g in groups)
        return [g for g in marked if len(g.codes) and (g.plain or len(g.codes) <= most)]

    @cached_property
    def shifts(self) -> list[Group]:
        """The effects on the second layer."""
        groups = self._groups(np.arange(len(self.owner), self.block), self.pairs, {"any": (0, 1.0)}, "shift")
        return [group for group in groups if group.cell in _SHIFTING and len(group.codes)]

    @property
    def _plainest_move(self) -> str:
        """The way to tell outcomes apart that assumes least."""
        return "any" if self.rewards else "name"

    @property
    def broadest_move(self) -> str:
        """The way to tell outcomes apart that pools most."""
        return "size" if "size" in self._moves and not self.rewards else self._plainest_move

    @cached_property
    def _moves(self) -> dict[str, Factor]:
        support, rank = self.rows.support, self.rows.rank
        named = self.arrival < support.n_states
        move = np.where(named, rank[self.arrival * named] - rank[self.owner // support.n_actions], 0)
        seen = move[self.outcome]
        size = move.clip(seen.min(initial=0) - 1, seen.max(initial=0) + 1)
        size = size / (np.sqrt(np.mean(seen * seen)) if seen.any() else 1)
        moves: dict[str, Factor] = {"name": (self.arrival, 1.0)}
        if support.n_states > 2:
            moves["move"] = (np.where(named, move, support.n_states) + support.n_states, 1.0)
            moves["size"] = (0, size)
            if np.abs(seen).max(initial=0) > 1:
                moves["length"] = (0, np.sqrt(1 + size * size) * 2)
                moves["sign"] = (0, np.sign(move))
            moves["stay"] = (0, named & (move == 0))
        if self.rewards:
            moves["any"] = (0, 1.0)
            moves["level"] = (
                0,
                named * _standardised(rank, self.rows.pair // support.n_actions)[self.arrival * named],
            )
            moves.pop("length", None)
        return moves

    def _groups(
        self, slots: np.ndarray, pair: np.ndarray, moves: dict[str, Factor], kind: str
    ) -> Iterator[Group]:
        rows, n_actions, n_phases = self.rows, self.rows.support.n_actions, self.phases[-1] + 1
        state, action = np.divmod(pair, n_actions)
        level = _standardised(rows.rank, rows.pair // n_actions)[state]
        dose = _standardised(rows.action_rank, rows.pair % n_actions)[action]
        cells: dict[str, Factor] = {"all": (0, 1.0), "action": (action, 1.0)}
        if rows.support.n_states > 1:
            cells |= {"state": (state, 1.0), "pair": (pair, 1.0)}
        if rows.support.n_states > 2:
            cells |= {"level": (0, level), "level by action": (action, level)}
        if n_actions > 2:
            cells |= {
                "dose": (0, dose),
                "dose by level": (0, dose * level),
                "dose squared": (0, dose * dose - 1),
            }
        for cell_name, cell in cells.items():
            for move_name, move in moves.items():
                if cell_name in ("state", "pair") and move_name == "move":
                    continue
                if cell_name in ("all", "action") or move_name in ("name", "move", "size", "any"):
                    yield Group.of(kind, cell_name, move_name, slots, cell, move)
        if n_phases == 1:
            return

        def each_phase(array: np.ndarray | float) -> np.ndarray:
            return np.tile(np.broadcast_to(array, len(slots)), n_phases)

        phase = np.repeat(np.arange(n_phases), len(slots))
        time, last = _standardised(np.arange(n_phases), self.phases[rows.step])[phase], phase == n_phases - 1
        slots_by_phase = each_phase(slots) + (phase + 1) * self.block
        state, action, pair, level, dose = map(each_phase, (state, action, pair, level, dose))
        cells = {
            "step trend": (0, time),
            "step trend by action": (action, time),
            "step": (phase, 1.0),
            "step by action": (phase * n_actions + action, 1.0),
            "step by state": (phase * rows.support.n_states + state, 1.0),
            "step by pair": (phase * n_actions * rows.support.n_states + pair, 1.0),
        }
        if self.rewards:
            cells |= {"last step": (0, last), "last step by action": (action, last)}
        for move_name in ("name", "move", "size", "any", "level"):
            if move_name in moves:
                move = (each_phase(moves[move_name][0]), each_phase(moves[move_name][1]))
                for cell_name, cell in cells.items():
                    if cell_name not in ("step by state", "step by pair") or move_name in ("name", "any"):
                        yield Group.of(kind, cell_name, move_name, slots_by_phase, cell, move)


def _standardised(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """`values`, scaled by how they vary over the positions `seen`, and never stretched far."""
    sample = values[seen] if len(seen) else values
    return (values - sample.mean()) / max(sample.std(), values.std() / 2, 1e-9)
