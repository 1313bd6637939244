"""What deciding subtracts from each reward, so that the planner does not steer into the model's guesses."""

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.planning.induction import backups, plan
from tailorplan.values.tabular.model import Model

_CASES = 16
_DRAWS = 8
_STEPS = 8
_SHARE = 0.3
_DUE = 8  # rows


def penalty(model: Model, episodes: Episodes, seed: int) -> np.ndarray:
    """(H, S, A) from the uncertainty of one backup, r + P V, for typical cases.

    One term is how far the backup varies between draws of the model, against the state's usual actions.
    The other covers what draws cannot show, since they trust the model's pooling: the standard error
    that the pair's own n rewards would have, and a share of one more visit that ends as badly as any does.
    """
    rng, support, tries = np.random.default_rng(seed), model.support, model.visits.sum(0)
    cases, horizon = episodes.contexts[rng.permutation(len(episodes))[:_CASES]], len(model.visits)
    steps = np.unique(np.linspace(0, horizon - 1, _STEPS).round().astype(int))
    mdps = model.mdps(cases)
    values = plan(mdps).values
    expected = backups(mdps, values, steps)

    usual = ((tries + 1e-3) / (tries + 1e-3).sum(1, keepdims=True))[..., None]
    errors = np.array(
        [backups(draw.mdps(cases), values, steps) - expected for draw in model.draws(_DRAWS, seed)]
    )
    deviation = np.sqrt(((errors - (errors * usual).sum(3, keepdims=True)) ** 2).mean((0, -1)))

    payments, seen = model.rewards.predict(cases), model.tried.ravel()[support.pair]
    worst = np.array([(payments[h] + values[h + 1, support.following]).mean(1)[seen].min() for h in steps])
    drop = (expected.mean(-1) - worst[:, None, None]).clip(0)
    error = episodes.reward.std() / np.sqrt(tries + 1)
    charge = _SHARE * (deviation + error + drop / (tries + 1))
    # An action that a step lacks far beyond chance belongs to other steps, as in a trial with stages.
    absent = (model.visits == 0) & (model.visits.sum(2, keepdims=True) * usual[..., 0] > _DUE)
    nearest = np.abs(np.arange(horizon)[:, None] - steps).argmin(1)
    return charge[nearest] + absent * (
        np.ptp(model.reward_range) + np.ptp(expected, axis=2).max(-1)[nearest, :, None]
    )
