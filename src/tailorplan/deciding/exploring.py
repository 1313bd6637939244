"""What to try on real cases: mostly the plausibly best actions, each with a known probability."""

import hashlib
import json
from collections.abc import Sequence
from numbers import Real

import numpy as np

from tailorplan.data.situations import Situations
from tailorplan.environments.protocol import pick
from tailorplan.errors import InputError, whole_number
from tailorplan.values.protocol import ActionValues

_DRAWS = 16
_RULED_OUT = 6.0  # standard deviations behind the leader
_CASES_AT_ONCE = 20_000


def explore(
    model: ActionValues, at: Situations, names: list[str], seed: int, cap: float
) -> tuple[np.ndarray, np.ndarray]:
    """Randomise each case by its own die, which depends only on the seed, its name and the step.

    Returns actions (n,) and all probabilities (n, A), which depend on neither the seed nor the other cases.
    """
    if isinstance(cap, bool) or not isinstance(cap, Real) or not 0 <= cap <= 1:
        raise InputError(f"`cap` must be a share from 0 to 1, found {cap!r}. For 20%, give 0.2.")
    seed = whole_number(seed, "seed")
    if len(at) == 1:
        at = at.take(np.zeros(len(names), np.int64))
    if len(names) != len(at):
        raise InputError(f"Found {len(at):,} cases and {len(names):,} in `episode`. Give each case's own id.")
    dice = _dice(seed, names, at.step)
    _check_distinct(at, dice, names)
    chances, draws = np.empty(at.eligible.shape), model.draws(_DRAWS, 0) if model.counts(at)[0].any() else []
    for first in range(0, len(at), _CASES_AT_ONCE):
        block = slice(first, first + _CASES_AT_ONCE)
        chances[block] = _probabilities(model, draws, at.take(block), cap)
    return pick(chances, dice), chances


def _probabilities(
    model: ActionValues, draws: Sequence[ActionValues], at: Situations, cap: float
) -> np.ndarray:
    """(n, A) in proportion to 1 / (1 + z²), for an action z standard deviations behind the leader.

    The best guess and actions never tried in the state count as leaders. The heavy tail keeps inverse
    probabilities small, and lets later data overturn a model that is too sure. At most `cap` of each
    case's probability departs from the best guess.
    """
    case, guess = np.arange(len(at)), model.choose(at).actions
    permitted = at.permitted
    behind = _behind(draws, at, permitted, model.counts(at)[0] > 0)
    behind[case, guess] = 0
    weights = (permitted & (behind < _RULED_OUT)) / (1 + behind**2)
    chances = weights / weights.sum(1, keepdims=True)
    departing = 1 - chances[case, guess]
    over = np.flatnonzero(departing > cap)
    chances[over] *= cap / departing[over, None]
    chances[over, guess[over]] = 1 - cap
    return chances


def _behind(
    draws: Sequence[ActionValues], at: Situations, permitted: np.ndarray, tried: np.ndarray
) -> np.ndarray:
    """(n, A) each action's mean shortfall from the leader over the draws, in its standard deviations.

    It is 0 for an action that was never `tried` in the case's state.
    """
    if not draws:
        return np.zeros(permitted.shape)
    values = np.stack([np.where(permitted, d.values(at, untried=True), 0) for d in draws])
    # An untried action's value is a guess, which must not push a known action aside.
    leader = np.where(permitted & tried, values.mean(0), -np.inf).argmax(1)
    shortfall = values[:, np.arange(len(at)), leader, None] - values
    rounding = 1e-6 * np.abs(values).max((0, 2))[:, None] + 1e-100
    return tried * np.clip(shortfall.mean(0) / (shortfall.std(0, ddof=1) + rounding), 0, _RULED_OUT)


def _dice(seed: int, names: list[str], steps: np.ndarray) -> np.ndarray:
    """(n,) uniform on [0, 1), independent between keys and the same on every machine."""
    keys = (json.dumps([seed, name, step]).encode() for name, step in zip(names, steps.tolist(), strict=True))
    digests = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
    return (np.frombuffer(digests, "<u8") >> 11) / 2.0**53


def _check_distinct(at: Situations, dice: np.ndarray, names: list[str]) -> None:
    """Different cases with one id would share a die, and so would not be randomised independently."""
    _, first, same = np.unique(dice, return_index=True, return_inverse=True)
    twin = first[same]
    differs = (at.state != at.state[twin]) | (at.contexts != at.contexts[twin]).any(1)
    for row in np.flatnonzero(differs):
        if names[row] == names[twin[row]]:
            raise InputError(
                f"Rows {twin[row] + 1} and {row + 1} are both episode {names[row]!r} at one step, but differ "
                "in state or context. Give each case its own id."
            )
