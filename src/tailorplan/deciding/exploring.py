"""What to try on real cases: mostly the plausibly best actions, each with a known probability."""

import hashlib
import json
from collections.abc import Callable, Sequence

import numpy as np

from tailorplan.data.observations import Observations
from tailorplan.deciding.allocation import Limit, assign
from tailorplan.deciding.constrained_sampling import sample_within
from tailorplan.environments.batched import pick
from tailorplan.errors import InputError, as_float, whole_number
from tailorplan.learners.action_values import ActionValues

_RULED_OUT = 6.0  # standard deviations behind the leader
_CASES_AT_ONCE, _VALUES_AT_ONCE = 20_000, 1_000_000


def explore(
    learned: ActionValues, obs: Observations, names: list[str], seed: int, cap: float
) -> tuple[np.ndarray, np.ndarray]:
    """Randomise each case by its own uniform number, a hash of the seed, its name and the step.

    Returns actions (n,) and all probabilities (n, A), which depend on neither the seed nor the other cases.
    """
    check_cap(cap)
    if len(obs) == 1:
        obs = obs.take(np.zeros(len(names), np.int64))
    u = uniforms(obs, names, seed)
    probabilities = _by_block(lambda block: _probabilities(learned, block, cap), obs)
    return pick(probabilities, u), probabilities


def explore_within(
    penalised: np.ndarray, deviations: np.ndarray, limits: Sequence[Limit], u: np.ndarray, cap: float
) -> tuple[np.ndarray, np.ndarray]:
    """As `explore`, but the actions (m,) keep to `limits`, so the rows are randomised together.

    An action's gap to the best is taken at the prices that clear the limits. `penalised` (m, A) comes from
    `capacity.priorities`, `deviations` (m, A) from the function below, and `u` (m,) from `uniforms`.
    """
    check_cap(cap)
    best, charges = assign(penalised, limits)
    row, net = np.arange(len(best)), np.where(np.isfinite(penalised), penalised - charges, 0)
    behind = (net[row, best, None] - net).clip(0) / np.hypot(deviations, deviations[row, best, None])
    return sample_within(_weights(behind, best, ~np.isnan(deviations)), best, limits, u, cap)


def deviations(learned: ActionValues, obs: Observations) -> np.ndarray:
    """(m, A) the uncertainty of each action's regret: inf if it is untried, and NaN if it is not offered."""
    return _by_block(lambda block: _regrets(learned, block)[1], obs)


def uniforms(obs: Observations, names: list[str], seed: int) -> np.ndarray:
    """(m,) uniform on [0, 1), independent between seeds, names and steps, and the same on every machine."""
    seed = whole_number(seed, "seed")
    if len(names) != len(obs):
        raise InputError(
            f"Found {len(obs):,} cases and {len(names):,} in `episode`. Give each case's own id."
        )
    keys = (json.dumps([seed, *key]).encode() for key in zip(names, obs.step.tolist(), strict=True))
    digests = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
    u = (np.frombuffer(digests, "<u8") >> 11) / 2.0**53
    _check_distinct(obs, u, names)
    return u


def check_cap(cap: float) -> None:
    if not 0 <= as_float(cap) <= 1:
        raise InputError(f"`cap` must be a share from 0 to 1, found {cap!r}. For 20%, give 0.2.")


def _by_block(work: Callable[[Observations], np.ndarray], obs: Observations) -> np.ndarray:
    found = np.empty(obs.permitted.shape)
    size = min(_CASES_AT_ONCE, _VALUES_AT_ONCE // obs.permitted.shape[-1] + 1)
    for first in range(0, len(obs), size):
        block = slice(first, first + size)
        found[block] = work(obs.take(block))
    return found


def _probabilities(learned: ActionValues, obs: Observations, cap: float) -> np.ndarray:
    """(n, A), of which at most `cap` departs from the best guess."""
    case, guess = np.arange(len(obs)), learned.choose(obs).actions
    regret, deviation = _regrets(learned, obs)
    weights = _weights(regret.clip(0) / deviation, guess, ~np.isnan(deviation))
    probabilities = weights / weights.sum(1, keepdims=True)
    departing = 1 - probabilities[case, guess]
    over = np.flatnonzero(departing > cap)
    probabilities[over] *= cap / departing[over, None]
    probabilities[over, guess[over]] = 1 - cap
    return probabilities


def _weights(behind: np.ndarray, guess: np.ndarray, offered: np.ndarray) -> np.ndarray:
    """(n, A) 1 / (1 + z²), for an action z standard deviations `behind`; the best guess counts as leading.

    The heavy tail keeps inverse probabilities small, and lets later data overturn a model that is too sure.
    """
    weights = np.where(offered & (behind < _RULED_OUT), 1 / (1 + behind.clip(max=_RULED_OUT) ** 2), 0)
    weights[np.arange(len(guess)), guess] = 1
    return weights


def _regrets(learned: ActionValues, obs: Observations) -> tuple[np.ndarray, np.ndarray]:
    """(n, A) each action's posterior regret against the leader: its mean, and its `deviations`."""
    offered, tried = learned.offered(obs), learned.counts(obs)[0] > 0
    penalised = (
        np.where(offered, learned.drawn_penalised(obs), 0) if tried.any() else np.zeros((2, *tried.shape))
    )
    # An untried action's value is a guess, which must not push a known action aside.
    leader = np.where(offered & tried, penalised.mean(0), -np.inf).argmax(1)
    regrets = penalised[:, np.arange(len(obs)), leader, None] - penalised
    rounding = 1e-6 * np.abs(penalised).max((0, 2))[:, None] + 1e-100
    deviation = np.where(tried, regrets.std(0, ddof=1) + rounding, np.inf)
    return regrets.mean(0), np.where(offered, deviation, np.nan)


def _check_distinct(obs: Observations, u: np.ndarray, names: list[str]) -> None:
    """Different cases with one id would share a number, and so would not be randomised independently."""
    _, first, same = np.unique(u, return_index=True, return_inverse=True)
    twin = first[same]
    differs = (obs.state != obs.state[twin]) | (obs.contexts != obs.contexts[twin]).any(1)
    for row in np.flatnonzero(differs):
        if names[row] == names[twin[row]]:
            raise InputError(
                f"Rows {twin[row] + 1} and {row + 1} are both episode {names[row]!r} at one step, but differ "
                "in state or context. Give each case its own id."
            )
