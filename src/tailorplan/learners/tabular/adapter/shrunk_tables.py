"""Context-free counts and means by step and edge, each shrunk toward coarser ones."""

import numpy as np

from tailorplan.learners.tabular.oracle import Rows
from tailorplan.planning.mdps import Support

_STEP_STRENGTHS = (2.0, 10.0, 50.0, 250.0, 1e6)


def pair_totals(support: Support, by_edge: np.ndarray) -> np.ndarray:
    """For (..., E, n), the sum over the edges of each edge's pair, in the same shape."""
    return support.per_pair(by_edge)[..., support.pair, :]


def normalised(support: Support, by_edge: np.ndarray) -> np.ndarray:
    """Scale positive (..., E, n) so that each pair's edges sum to 1."""
    return by_edge / pair_totals(support, by_edge)


def context_free_counts(rows: Rows, weight: np.ndarray) -> np.ndarray:
    """(H, E) Dirichlet parameters: a step's counts, plus as much of its pair's as predicts best."""
    support, size = rows.support, len(rows.support)
    counts = np.bincount(rows.step * size + rows.edge, weight, rows.horizon * size)
    counts = counts.reshape(rows.horizon, size, 1)
    all_steps = counts.sum(0)
    _, move = np.unique(
        support.pair // support.n_actions * (support.n_states + 1) + support.next_state, return_inverse=True
    )
    from_state = (np.bincount(move, all_steps[:, 0])[move] + 1) * np.exp(rows.prior)
    all_steps = all_steps + normalised(support, from_state[:, None])
    in_cell, in_pair = pair_totals(support, counts), pair_totals(support, all_steps)

    def leave_one_out(strength: float) -> float:
        own = np.minimum(counts, 1)
        others = (all_steps - own + 1e-9) / (in_pair - own)
        return (counts * np.log((counts - own + strength * others) / (in_cell - own + strength))).sum()

    strength = max(_STEP_STRENGTHS, key=leave_one_out)
    probabilities = normalised(support, counts + strength * all_steps / in_pair)
    return (probabilities * np.minimum(in_cell + strength, in_pair))[..., 0]


def context_free_rewards(rows: Rows, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean rewards (H, E) by edge, and each row's (m,).

    Effects are added from coarse to fine. At the last step the reward depends on the next state only if
    most next states are known, since otherwise the rows say only what a pair pays on average.
    """
    support, n_pairs = rows.support, len(rows.support.offsets) - 1
    steps, pairs, n_actions = np.arange(rows.horizon)[:, None], support.pair, support.n_actions
    mean = weight @ rows.reward / max(weight.sum(), 1e-12)
    table, left = np.full((rows.horizon, len(support)), mean), rows.reward - mean
    for by_row, by_edge in (
        (rows.step, steps),
        (rows.pair // n_actions, pairs // n_actions),
        (rows.pair % n_actions, pairs % n_actions),
        (rows.pair, pairs),
        (rows.step * n_pairs + rows.pair // n_actions, steps * n_pairs + pairs // n_actions),
        (rows.step * n_pairs + rows.pair, steps * n_pairs + pairs),
    ):
        effect = _shrunk_means(by_row, left, weight, by_edge.max(initial=0) + 1)
        table, left = table + effect[by_edge], left - effect[by_row]

    told = np.bincount(rows.step, np.where(rows.edge >= 0, weight, -weight), rows.horizon) > 0
    told |= (goes_on := np.bincount(rows.step[rows.at_horizon], minlength=rows.horizon) == 0)
    known = (rows.edge >= 0) & told[rows.step]
    step, edge, size = rows.step[known], rows.edge[known], len(support)
    for by_row, by_edge in (
        (support.next_state[edge], support.next_state),
        (edge, np.arange(size)),
        (step * size + edge, steps * size + np.arange(size)),
    ):
        effect = _shrunk_means(by_row, left[known], weight[known], by_edge.max(initial=0) + 1)
        table += effect[by_edge] * told[:, None]
        left[known] -= effect[by_row]

    # A row with no edge is paid its pair's mean: before the last step, over the edges that continue.
    shares = (np.bincount(edge, weight[known], size) + 1e-6) * np.maximum(
        rows.continues | ~goes_on[:, None], 1e-12
    )
    means = support.per_pair(normalised(support, shares[..., None]) * table[..., None])[..., 0]
    return table, np.where(known, rows.reward - left, means[rows.step, rows.pair])


def _shrunk_means(group: np.ndarray, values: np.ndarray, weight: np.ndarray, size: int) -> np.ndarray:
    """Each group's mean, shrunk toward 0 by the variance between groups over that within them."""
    count, total = np.bincount(group, weight, size), np.bincount(group, weight * values, size)
    means = total / np.maximum(count, 1e-12)
    groups = np.count_nonzero(count)
    within = weight @ (values - means[group]) ** 2 / max(count.sum() - groups, 1)
    between = max(total @ means - groups * within, 0) / max(count.sum(), 1)
    return total * between / np.maximum(count * between + within, 1e-300)
