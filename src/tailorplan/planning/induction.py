"""The best policy, a given policy's value, occupancies and reach, for a batch of MDPs."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tailorplan._runtime.simd import WIDTH, padded
from tailorplan.planning import chains, kernels
from tailorplan.planning.mdps import MDPs, Steps, Support, annuity

_LOOKAHEAD = 8  # steps, in each improvement of a policy that goes on for ever


@dataclass(frozen=True, eq=False)
class Solution:
    values: np.ndarray  # (H + 1, S + 1, n); state S is the end, and is worth 0
    choices: np.ndarray  # (H, S, n) the best actions as the kernel writes them, in floats
    q: np.ndarray  # (H, S, A, n), also for actions that are not permitted; empty unless asked for

    @property
    def actions(self) -> np.ndarray:
        """(H, S, n) the best permitted action, or -1 where there is none."""
        return self.choices.astype(np.int64)


def plan(
    mdps: MDPs,
    *,
    follow: np.ndarray | None = None,
    bonus: np.ndarray | None = None,
    final: np.ndarray | None = None,
    active: np.ndarray | None = None,
    keep_q: bool = False,
) -> Solution:
    """Backward induction. Where the last step repeats for ever, it starts from that step's fixed point.

    follow: evaluate this policy instead: actions (H, S, n) or probabilities (H, S, A, n); n may be 1.
    bonus (H, S, A): added to the rewards.  final (S, n): the values after the last step.
    active (H, S): back up only these states.
    """
    (horizon, n_states, n_actions), n, kind = mdps.shape, len(mdps), mdps.probabilities.tables.dtype
    width, nothing = n + -n % WIDTH, np.empty((0, 0, 0), kind)
    values = np.zeros((horizon + 1, n_states + 1, width), kind)
    if mdps.ongoing:
        final = _policy_iteration(mdps, follow, bonus)
    if final is not None:
        values[horizon, :n_states, :n] = final
    actions = np.full((horizon, n_states, width), -1, kind)
    q = np.zeros((horizon if keep_q else 0, n_states * n_actions, width), kind)
    permitted = mdps.permitted.reshape(n_states * n_actions, -1)
    kernels.backward(
        mdps.support.offsets,
        mdps.support.next_state,
        padded(
            mdps.probabilities.tables if mdps.discount == 1 else mdps.probabilities.tables * mdps.discount,
            kind,
        ),
        mdps.probabilities.phases,
        padded(mdps.rewards.tables, kind),
        mdps.rewards.phases,
        np.empty((0, 0), kind)
        if bonus is None
        else np.ascontiguousarray(bonus.reshape(horizon, n_states * n_actions), kind),
        permitted.astype(kind) if permitted.shape[1] == 1 else padded(permitted, kind),
        (np.ones((horizon, n_states), bool) if active is None else active) & ~mdps.terminal,
        nothing if mdps.cut is None else padded(mdps.cut, kind),
        mdps.sink * annuity(horizon, mdps.discount, mdps.ongoing),
        nothing if follow is None else _probabilities(mdps, follow),
        values,
        actions,
        q,
    )
    return Solution(values[..., :n], actions[..., :n], q.reshape(-1, n_states, n_actions, width)[..., :n])


def _policy_iteration(mdps: MDPs, follow: np.ndarray | None, bonus: np.ndarray | None) -> np.ndarray:
    """(S, n) the values of the last step repeated for ever: the best ones, or those of `follow`.

    Each policy is evaluated exactly, and improved by looking a few steps ahead, which needs fewer rounds
    than one step does and stops at the same optimum.
    """
    n_actions, same = mdps.shape[2], np.zeros(_LOOKAHEAD, np.int64)
    rewards = mdps.rewards[-1] + (np.zeros(1) if bonus is None else bonus[-1].reshape(-1, 1))
    idle = ~mdps.terminal[:, None] & ~mdps.permitted.any(1)
    # A state with no action is paid its whole future at once, by each of its actions, and leads nowhere.
    rewards = np.where(idle.repeat(n_actions, 0), mdps.sink / (1 - mdps.discount), rewards)
    going = ~(idle | mdps.terminal[:, None])[mdps.support.pair // n_actions]
    moves = mdps.probabilities[-1] * going * np.float64(mdps.discount)
    rewards[mdps.terminal.repeat(n_actions)] = 0
    transitions, permitted = Steps(moves[None], same), mdps.permitted | idle[:, None]
    ahead = MDPs(mdps.support, transitions, Steps(rewards[None], same), mdps.terminal, permitted)

    def evaluate(policy: np.ndarray) -> np.ndarray:
        paid = (policy * rewards.reshape(policy.shape)).sum(1)
        return chains.accumulated(mdps.support, moves, policy, paid)

    def taking(actions: np.ndarray) -> np.ndarray:
        return np.broadcast_to(
            actions[:, None] == np.arange(n_actions)[:, None], (*mdps.shape[1:], len(mdps))
        )

    if follow is not None:
        policy = taking(follow[-1]) if follow.ndim == 3 else follow[-1] * np.ones(len(mdps))
        return evaluate(np.where(idle[:, None], 1 / n_actions, policy))
    actions = plan(ahead).choices[0]
    values = evaluate(taking(actions))
    while ((better := plan(ahead, final=values).choices[0]) != actions).any():
        before, actions, values = values, better, evaluate(taking(better))
        if (values - before <= 1e-11 * np.abs(values).max(0)).all():  # only ties have changed
            break
    return values


def occupancy(mdps: MDPs, follow: np.ndarray, start: np.ndarray) -> np.ndarray:
    """(H, S, n) the probability of being in each state under the policy `follow` (as in `plan`).

    It is not discounted.
    start: states (n,), or probabilities (S, n) or (S, 1).
    """
    (horizon, n_states, n_actions), n = mdps.shape, len(mdps)
    probabilities, policy = padded(mdps.probabilities.tables), _probabilities(mdps, follow)
    by_state = policy.reshape(horizon, n_states, n_actions, -1)
    by_state[:, mdps.terminal] = 0
    if mdps.cut is not None:
        by_state *= ~padded(mdps.cut)[:, :, None]
    mass = np.zeros((horizon + 1, n_states + 1, probabilities.shape[-1]), probabilities.dtype)
    mass[0, :n_states, :n] = start if start.ndim == 2 else np.arange(n_states)[:, None] == start
    kernels.forward(
        mdps.support.offsets, mdps.support.next_state, probabilities, mdps.probabilities.phases, policy, mass
    )
    return mass[:horizon, :n_states, :n]


def action_counts(mdps: MDPs, actions: np.ndarray, start: np.ndarray) -> np.ndarray:
    """(H, A) how many of the cases, which begin in `start` (n,), are expected to get each action.

    actions: the policy (H, S, n). Where the last step repeats for ever, the one row holds the discounted
    total of cases that begin at that step.
    """
    _, n_states, n_actions = mdps.shape
    taken = actions[:, :, None] == np.arange(n_actions)[:, None]
    if not mdps.ongoing:
        return np.einsum("hsn,hsan->ha", occupancy(mdps, actions, start), taken)
    moves = mdps.probabilities[-1] * np.float64(mdps.discount)
    begin = 1.0 * (np.arange(n_states)[:, None] == start)
    time = chains.accumulated(mdps.support, moves, taken[-1], begin, forward=True)
    return np.einsum("sn,san->a", time, taken[-1])[None]


def reach(mdps: MDPs, step: int, state: int | np.ndarray) -> Solution:
    """The policy most likely to be in `state` (one, or one for each case) at `step`.

    It covers the steps before `step`, and `values[0, s]` is that probability from state s.
    """
    before = replace(
        mdps,
        probabilities=Steps(mdps.probabilities.tables, mdps.probabilities.phases[:step]),
        cut=None if mdps.cut is None else mdps.cut[:step],
        discount=1.0,
        ongoing=False,
    )
    return plan(unpaid(before), final=np.arange(mdps.shape[1])[:, None] == state)


def unpaid(mdps: MDPs) -> MDPs:
    """The same dynamics with no rewards."""
    horizon, n_states, n_actions = mdps.shape
    nothing = np.zeros((1, n_states * n_actions, len(mdps)), mdps.probabilities.tables.dtype)
    return replace(mdps, rewards=Steps(nothing, np.zeros(horizon, np.int64)), sink=0.0)


def backups(mdps: MDPs, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(steps, S, A, n) r + discount P V at these steps, with `values` (H + 1, S + 1, n) from any model."""
    support = mdps.support
    ahead = ((h, mdps.discount * values[h + 1, support.next_state]) for h in steps)
    q = [mdps.rewards[h] + support.per_pair(mdps.probabilities[h] * worth) for h, worth in ahead]
    return np.reshape(q, (len(steps), *mdps.shape[1:], len(mdps)))


def mean_rewards(support: Support, probabilities: Steps, payments: Steps) -> Steps:
    """Each pair's expected reward, from the reward paid on each edge."""
    tables, phases = _paired(*zip(probabilities.phases.tolist(), payments.phases.tolist(), strict=True))
    p, n = padded(probabilities.tables), probabilities.tables.shape[-1]
    rewards = np.empty((len(tables), len(support.offsets) - 1, p.shape[-1]), p.dtype)
    kernels.average(support.offsets, p, padded(payments.tables, p.dtype), tables, rewards)
    return Steps(rewards[..., :n], phases)


@lru_cache(16)
def _paired(*phases: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct pairs of phases (k, 2), and (H,) each step's position among them."""
    return np.unique(phases, axis=0, return_inverse=True)


def _probabilities(mdps: MDPs, follow: np.ndarray) -> np.ndarray:
    (horizon, n_states, n_actions), n = mdps.shape, len(mdps)
    policy = np.zeros((horizon, n_states, n_actions, n + -n % WIDTH), mdps.probabilities.tables.dtype)
    policy[..., :n] = follow if follow.ndim == 4 else follow[:, :, None] == np.arange(n_actions)[:, None]
    return policy.reshape(horizon, n_states * n_actions, -1)
