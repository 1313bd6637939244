# ruff: noqa
# mypy: ignore-errors
"""What deciding subtracts from each reward, so that the planner does not steer into the model's guesses."""

import numpy as np

from tailorplan.model import Model
from tailorplan.oracles.pooled.knobs import K
from tailorplan.planning.induction import backups, plan

_CASES = 32
_DRAWS = 8
_STEPS = 12


def penalty(model: Model, contexts: np.ndarray, seed: int, parts=False) -> np.ndarray:
    """(H, S, A) from the model's uncertainty about one backup, r + P V, for typical cases.

    One term is the backup's deviation over draws of the model. The other covers what draws cannot show,
    a bad outcome that has not happened yet: a pair seen n times is charged as if it had a share of one
    more visit, which ended as badly as any edge does.
    """
    rng, (horizon, n_states, n_actions) = np.random.default_rng(seed), model.visits.shape
    cases = contexts[rng.permutation(len(contexts))[: _CASES if contexts.shape[1] else 1]]
    steps, nearest = np.unique(np.linspace(0, horizon - 1, _STEPS).round().astype(int)), np.arange(horizon)
    nearest = np.abs(nearest[:, None] - steps).argmin(1)
    mdps = model.mdps(cases)
    values = plan(mdps).values.copy()
    expected = backups(mdps, values, steps)
    errors = np.array(
        [backups(model.draw(rng).mdps(cases), values, steps) - expected for _ in range(_DRAWS)], float
    )
    deviation = np.sqrt((errors**2).mean((0, -1)))
    share = (model.visits.sum(0) + 1e-3) / (model.visits.sum((0, 2)) + 1e-3 * n_actions)[:, None]
    relative = np.sqrt(((errors - (errors * share[:, :, None]).sum(3, keepdims=True)) ** 2).mean((0, -1)))

    payments, support = model.rewards.predict(cases), model.support
    seen = model.tried.ravel()[support.pair]
    worst = np.array([(payments[h] + values[h + 1, support.following]).mean(1)[seen].min() for h in steps])
    drop = (expected.mean(-1) - worst[:, None, None]).clip(0)
    n = model.visits.sum(0)
    if parts:
        return deviation[nearest], relative[nearest], (drop / (n + 1))[nearest]
    return (K["k1"] * relative + K["k2"] * drop / (n + 1))[nearest]
