"""Known dynamics: transitions that the user gives, as a part with nothing to fit and no uncertainty."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.schema import Schema
from tailorplan.data.tags import UNSAVED, saveable
from tailorplan.errors import InputError
from tailorplan.learners.tabular.model import Part
from tailorplan.planning.dense import as_numbers, distributions
from tailorplan.planning.mdps import Steps, Support

_CALL_NUMBERS = 4_000_000
_MAX_NUMBERS_A_CASE = 20_000_000


@saveable("known-array", probabilities="chances")
@dataclass(frozen=True, eq=False)
class KnownArray:
    """The same transitions for every context."""

    probabilities: np.ndarray  # (1, E) or (H, E)
    horizon: int

    def predict(self, contexts: np.ndarray) -> Steps:
        return Steps.of(np.repeat(self.probabilities[..., None], len(contexts), -1), self.horizon)

    def draw(self, rng: np.random.Generator) -> "KnownArray":
        return self


@saveable("known-function")
@dataclass(frozen=True, eq=False)
class KnownFunction:
    """The user's function from contexts (n, d) to (n, H, S, A, S). Every answer is checked."""

    external = True

    function: Callable[[np.ndarray], Any] = field(metadata=UNSAVED)
    used: np.ndarray  # (S, A) bool: the allowed pairs of states that are not terminal
    support: Support
    horizon: int
    features: np.ndarray  # (d,) the encoded features that it is given, in the order of the user's columns

    def predict(self, contexts: np.ndarray) -> Steps:
        shape = (self.horizon, *self.used.shape, len(self.used))
        tables = np.empty((self.horizon, len(self.support), len(contexts)))
        size = max(1, _CALL_NUMBERS // int(np.prod(shape)))
        for first in range(0, len(contexts), size):
            block = contexts[first : first + size].take(self.features, axis=1)
            answer = as_numbers(self.function(block), "dynamics(contexts)")
            if answer.shape != (len(block), *shape):
                raise InputError(
                    f"`dynamics(contexts)` must return shape (n, H, S, A, S) = {(len(block), *shape)}, "
                    f"found {answer.shape}. Use numpy.broadcast_to for transitions that all steps share."
                )
            answer = distributions(answer, "dynamics(contexts)", self.used)
            tables[..., first : first + size] = np.moveaxis(_on_edges(answer, self.support), 0, -1)
        return Steps.of(tables, self.horizon)

    def draw(self, rng: np.random.Generator) -> "KnownFunction":
        return self

    @classmethod
    def from_saved(cls, fields: dict[str, Any], dynamics: Any = None, **options: Any) -> "KnownFunction":
        if not callable(dynamics):
            raise InputError(
                "This policy was learned with a function as its `dynamics`, and a policy file holds no code. "
                "Give the same function again, in Python: `tailorplan.load(path, dynamics=function)`."
            )
        return cls(dynamics, **fields)


def known_dynamics(dynamics: Any, schema: Schema) -> tuple[Support, Part]:
    """Check an array (S, A, S) or (H, S, A, S), or wrap a function of the contexts.

    Rows of terminal states and of actions that are not allowed need not sum to 1; such pairs
    get one edge, to the end of the episode.
    """
    horizon, n_states, n_actions = schema.space.shape
    used, shape = schema.allowed & ~schema.space.is_terminal[:, None], (n_states, n_actions, n_states)
    if callable(dynamics):
        if (size := horizon * n_states**2 * n_actions) > _MAX_NUMBERS_A_CASE:
            raise InputError(
                f"A function as `dynamics` would return {size:,} numbers for each case; the limit is "
                f"{_MAX_NUMBERS_A_CASE:,}. Give an array, or leave `dynamics` out to have them learned."
            )
        support = _support(np.ones(shape, bool), used)
        return support, KnownFunction(dynamics, used, support, horizon, schema.encoder.in_column_order)
    array = as_numbers(dynamics, "dynamics")
    if array.shape not in (shape, (horizon, *shape)):
        raise InputError(
            f"`dynamics` must have shape (S, A, S) = {shape} or (H, S, A, S) = {(horizon, *shape)}, or be a "
            f"function of the contexts; found shape {array.shape}. Keep the states' and actions' order."
        )
    array = distributions(array, "dynamics", used).reshape(-1, *shape)
    support = _support(array.sum(0) > 0, used)
    return support, KnownArray(_on_edges(array, support), horizon)


def check_moves(support: Support, transitions: Part, schema: Schema, episodes: Episodes) -> None:
    """Refuse episodes with a move that the known dynamics rule out.

    Every move is checked against their support, and a sample against their probabilities.
    """
    space, arrival = schema.space, episodes.arrivals(support.n_states)
    pair = episodes.state * support.n_actions + episodes.action
    telling = (
        (arrival >= 0) & (schema.ongoing | (episodes.step < space.horizon - 1)) & schema.allowed.ravel()[pair]
    )
    rows, n = np.flatnonzero(telling), np.clip(_CALL_NUMBERS // (space.horizon * len(support)), 4, 500)
    if not len(rows):
        return
    # An episode that ended in no named state agrees with any edge to a terminal one.
    final = np.append(space.is_terminal, True)
    can_end = np.bincount(support.pair, final[support.next_state], schema.allowed.size) > 0
    ended = arrival == support.n_states
    possible = np.where(ended, can_end[pair], support.find(pair, arrival) >= 0)
    rows = np.append(rows[~possible[rows]][:1], np.random.default_rng(0).permutation(rows)[:n])
    probabilities = transitions.predict(episodes.contexts[episodes.case[rows]])
    for i, row in enumerate(rows):
        edges = slice(*support.offsets[pair[row] : pair[row] + 2])
        agrees = final[support.next_state[edges]] if ended[row] else support.next_state[edges] == arrival[row]
        if not probabilities[min(episodes.step[row], space.horizon - 1)][edges, i][agrees].any():
            to = "the episode's end" if ended[row] else repr(space.states[arrival[row]])
            step, action = space.step_labels(episodes.step[[row]])[0], space.actions[episodes.action[row]]
            raise InputError(
                f"The episodes show a move that `dynamics` rules out: at step {step}, action {action!r} "
                f"led from state {space.states[episodes.state[row]]!r} to {to}. Its axes must follow "
                "`policy.states` and `policy.actions`, and an episode can end only in a terminal state. "
                "If the move can happen, give it a probability, or leave `dynamics` out to have them learned."
            )


def _support(possible: np.ndarray, used: np.ndarray) -> Support:
    return Support.where(np.dstack([possible & used[..., None], ~used]))


def _on_edges(dense: np.ndarray, support: Support) -> np.ndarray:
    """(..., S, A, S) -> (..., E); an edge to the end is its pair's only one."""
    ends = support.next_state == support.n_states
    state, action = np.divmod(support.pair, support.n_actions)
    return np.where(ends, 1.0, dense[..., state, action, np.where(ends, 0, support.next_state)])
