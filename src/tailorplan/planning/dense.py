"""`solve`: plan on a user's own dense arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan._runtime.compiling import in_threads, threads
from tailorplan.errors import InputError, whole_number
from tailorplan.planning.kernels import TOLERANCE, solve_dense

_WORK_PER_THREAD = 1_000_000


@dataclass(frozen=True, eq=False)
class Plan:
    actions: np.ndarray  # (n, H, S) the best action's position; the first one wins a tie
    values: np.ndarray  # (n, S) the best expected return from each state at step 0


def solve(transitions: Any, rewards: Any, horizon: int | None = None, allowed: Any = None) -> Plan:
    """Solve n finite-horizon MDPs exactly, by backward induction.

    transitions: (n, S, A, S), or (n, H, S, A, S) to vary by step.
    rewards: (n, S, A), or (n, H, S, A).
    horizon: the number of steps; it may be left out where an array has a step axis.
    allowed: booleans (S, A) or (n, S, A); the rows of other actions need not sum to 1.
    """
    p, r = as_numbers(transitions, "transitions"), as_numbers(rewards, "rewards")
    if p.ndim not in (4, 5) or p.shape[-1] != p.shape[-3] or 0 in p.shape[1:]:
        raise InputError(f"`transitions` must have shape (n, S, A, S) or (n, H, S, A, S), found {p.shape}.")
    n, (n_states, n_actions) = len(p), p.shape[-3:-1]
    if r.ndim not in (3, 4) or (len(r), *r.shape[-2:]) != (n, n_states, n_actions):
        raise InputError(
            f"`rewards` must have shape ({n}, {n_states}, {n_actions}) to match `transitions`, "
            f"or a step axis after the first, found {r.shape}."
        )
    stepped = {
        name: a.shape[1] for name, a, rank in (("transitions", p, 5), ("rewards", r, 4)) if a.ndim == rank
    }
    horizon = whole_number(next(iter(stepped.values()), None) if horizon is None else horizon, "horizon", 1)
    for name, steps in stepped.items():
        if steps != horizon:
            raise InputError(f"`{name}` has {steps} steps, but the horizon is {horizon}. Make them agree.")
    mask = _allowed(allowed, n, n_states, n_actions)
    flat_p = p.reshape(n, stepped.get("transitions", 1), n_states * n_actions * n_states)
    flat_r = r.reshape(n, stepped.get("rewards", 1), n_states * n_actions)
    flat_mask = mask.reshape(len(mask), n_states * n_actions)
    result = Plan(np.empty((n, horizon, n_states), np.int32), np.empty((n, n_states)))

    def work(part: slice) -> bool:
        may = flat_mask[part] if len(mask) > 1 else flat_mask
        return solve_dense(flat_p[part], flat_r[part], may, result.actions[part], result.values[part])

    parts = min(threads(), 1 + n * horizon * flat_p.shape[2] // _WORK_PER_THREAD)
    size = max(1, -(-n // parts))
    if not all(in_threads(work, [slice(first, first + size) for first in range(0, n, size)])):
        check_finite(r, "rewards")
        check_probabilities(p, "transitions", mask if p.ndim == 4 else mask[:, None])
    return result


def as_numbers(given: Any, name: str) -> np.ndarray:
    try:
        return np.ascontiguousarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` must be an array of numbers: {error}.") from error


def check_finite(array: np.ndarray, name: str) -> None:
    if not np.isfinite(array).all():
        at = _first(~np.isfinite(array))
        raise InputError(f"{name}{list(at)} is {array[at]}. Give a finite number.")


def check_probabilities(rows: np.ndarray, name: str, used: np.ndarray | bool = True) -> None:
    """Refuse the first of the `used` rows (on the last axis) that is no probability distribution."""
    check_finite(rows, name)
    lowest, sums = rows.min(-1), rows.sum(-1)
    # A hair stricter than the kernel, which adds in another order, so that what it refuses is named here.
    wrong = ((lowest < 0) | (np.abs(sums - 1) >= TOLERANCE * (1 - 1e-6))) & used
    if wrong.any():
        at = _first(wrong)
        found = (
            f"has the negative probability {lowest[at]:g}" if lowest[at] < 0 else f"sums to {sums[at]:.8g}"
        )
        raise InputError(
            f"The row {name}{list(at)} {found}. Each row must hold the next states' probabilities: "
            "none negative, and summing to 1."
        )


def _allowed(allowed: Any, n: int, n_states: int, n_actions: int) -> np.ndarray:
    if allowed is None:
        return np.ones((1, n_states, n_actions), bool)
    mask = np.ascontiguousarray(allowed)
    if mask.dtype != bool or mask.shape not in ((n_states, n_actions), (n, n_states, n_actions)):
        raise InputError(
            f"`allowed` must be booleans of shape {n_states, n_actions} or {n, n_states, n_actions}, "
            f"found {mask.dtype} of shape {mask.shape}."
        )
    if not mask.any(-1).all():
        raise InputError(f"allowed{list(_first(~mask.any(-1)))} permits no action. Allow one in every state.")
    return mask.reshape(-1, n_states, n_actions)


def _first(mask: Any) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(mask.argmax(), mask.shape))
