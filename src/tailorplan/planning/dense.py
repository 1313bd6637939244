"""`solve`: plan on a user's own dense arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan._runtime.compiling import in_threads, threads
from tailorplan.errors import InputError, number_between, whole_number
from tailorplan.planning.induction import plan
from tailorplan.planning.kernels import TOLERANCE, solve_dense
from tailorplan.planning.mdps import MDPs, Steps, Support

_WORK_PER_THREAD = 1_000_000
_MOST_ROUNDING = 0.03


@dataclass(frozen=True, eq=False)
class Plan:
    actions: np.ndarray  # (n, H, S) the best action's position; the first one wins a tie
    values: np.ndarray  # (n, S) the best expected return from each state at step 0


def solve(
    transitions: Any, rewards: Any, horizon: int | None = None, allowed: Any = None, *, discount: float = 1.0
) -> Plan:
    """Solve n MDPs exactly: by backward induction, or with no horizon by policy iteration.

    Args:
        transitions: (n, S, A, S), or (n, H, S, A, S) to vary by step. A row that misses a sum of 1 only by
            its rounding, such as three times 0.333, is rescaled.
        rewards: (n, S, A), or (n, H, S, A).
        horizon: The number of steps. It may be left out where an array has a step axis. If none has, and
            `discount` is below 1, leaving it out means that there is no end.
        allowed: Booleans (S, A) or (n, S, A). The rows of other actions need not sum to 1.
        discount: What a reward one step later is worth, above 0 and at most 1.

    Returns:
        `actions` (n, H, S), the best action's position, and `values` (n, S) at the first step. With no
        end, H is 1: the same actions are best at every step.

    Examples:
        Staying in state 0 pays 1. Moving on pays nothing, but state 1 then pays 2 at every step.

        >>> import tailorplan as tp
        >>> transitions = [[[[1, 0], [0, 1]], [[0, 1], [0, 1]]]]
        >>> rewards = [[[1, 0], [2, 2]]]
        >>> tp.solve(transitions, rewards, horizon=3).actions[0, :, 0].tolist()
        [1, 0, 0]
        >>> tp.solve(transitions, rewards, discount=0.9).values.round(6).tolist()
        [[18.0, 20.0]]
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
    discount = number_between(discount, "discount", 0, 1, closed=True)
    mask = _allowed(allowed, n, n_states, n_actions)
    used = mask if p.ndim == 4 else mask[:, None]
    if horizon is None and not stepped and discount < 1:
        check_finite(r, "rewards")
        return _for_ever(distributions(p, "transitions", used), r, mask, discount)
    horizon = whole_number(next(iter(stepped.values()), None) if horizon is None else horizon, "horizon", 1)
    for name, steps in stepped.items():
        if steps != horizon:
            raise InputError(f"`{name}` has {steps} steps, but the horizon is {horizon}. Make them agree.")
    result = Plan(np.empty((n, horizon, n_states), np.int32), np.empty((n, n_states)))
    if not _backward(p, r, mask, discount, result):
        check_finite(r, "rewards")
        _backward(distributions(p, "transitions", used), r, mask, discount, result)
    return result


def _backward(p: np.ndarray, r: np.ndarray, mask: np.ndarray, discount: float, out: Plan) -> bool:
    """Fill `out`, unless a number is not valid as it stands."""
    (n, horizon, n_states), n_pairs = out.actions.shape, mask.shape[1] * mask.shape[2]
    p = p.reshape(n, horizon if p.ndim == 5 else 1, n_pairs * n_states)
    r, mask = r.reshape(n, horizon if r.ndim == 4 else 1, n_pairs), mask.reshape(len(mask), n_pairs)

    def work(part: slice) -> bool:
        may = mask[part] if len(mask) > 1 else mask
        return solve_dense(p[part], r[part], may, discount, out.actions[part], out.values[part])

    size = max(1, -(-n // min(threads(), 1 + n * horizon * p.shape[2] // _WORK_PER_THREAD)))
    return all(in_threads(work, [slice(first, first + size) for first in range(0, n, size)]))


def _for_ever(p: np.ndarray, r: np.ndarray, mask: np.ndarray, discount: float) -> Plan:
    (n, n_states, n_actions), mask = r.shape, np.broadcast_to(mask, r.shape)
    support, terminal = Support.where(p.sum(0) > 0), np.zeros(n_states, bool)
    out = Plan(np.empty((n, 1, n_states), np.int32), np.empty((n, n_states)))

    def work(part: slice) -> None:
        edges = p[part].reshape(-1, n_states * n_actions, n_states)[:, support.pair, support.next_state]
        moves, paid = (Steps.of(table.reshape(len(table), -1).T[None], 1) for table in (edges, r[part]))
        permitted = np.moveaxis(mask[part], 0, -1)
        best = plan(MDPs(support, moves, paid, terminal, permitted, discount=discount, ongoing=True))
        out.actions[part, 0], out.values[part] = best.choices[0].T, best.values[0, :-1].T

    size = max(1, _WORK_PER_THREAD // (n_states**2 * n_actions))
    in_threads(work, [slice(first, first + size) for first in range(0, n, size)])
    return out


def as_numbers(given: Any, name: str) -> np.ndarray:
    try:
        return np.ascontiguousarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` must be an array of numbers: {error}.") from error


def check_finite(array: np.ndarray, name: str) -> None:
    if not np.isfinite(array).all():
        at = _first(~np.isfinite(array))
        raise InputError(f"{name}{list(at)} is {array[at]}. Give a finite number.")


def distributions(rows: np.ndarray, name: str, used: np.ndarray | bool = True) -> np.ndarray:
    """The `used` rows (on the last axis) rescaled to sum to 1, if they miss it only by their rounding."""
    check_finite(rows, name)
    lowest, sums = rows.min(-1), rows.sum(-1)
    # Stricter than the kernel, which adds in another order, so that it accepts whatever comes back.
    off = (np.abs(sums - 1) > TOLERANCE / 2) & used
    wrong = (lowest < 0) & used
    wrong[off] |= np.abs(sums[off] - 1) > _rounding(rows[off])
    if wrong.any():
        at = _first(wrong)
        found = (
            f"has the negative probability {lowest[at]:g}" if lowest[at] < 0 else f"sums to {sums[at]:.8g}"
        )
        raise InputError(
            f"The row {name}{list(at)} {found}. Each row must hold the next states' probabilities: "
            "none negative, and summing to 1."
        )
    return rows / np.where(off, sums, 1)[..., None] if off.any() else rows


def _rounding(rows: np.ndarray) -> np.ndarray:
    """(k,) how far the sums of rows (k, S) may be off, given the decimals that each was typed with."""
    unit = np.full(len(rows), 1e-6)
    for decimals in (5, 4, 3, 2):
        unit[(np.abs(rows - rows.round(decimals)) < 1e-7).all(1)] = 10.0**-decimals
    return np.minimum(unit * (np.count_nonzero(rows, 1) / 2 + 0.01), _MOST_ROUNDING) + TOLERANCE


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
