"""What deciding subtracts from each reward, so that the planner does not exploit the model's errors."""

from statistics import NormalDist

import numpy as np

from tailorplan.data.episodes import UNKNOWN, Episodes
from tailorplan.learners.tabular.adapter.parts import Rewards, Transitions
from tailorplan.learners.tabular.model import Model
from tailorplan.planning.induction import backups, plan

_CASES = 16
_DRAWS = 8
_STEPS = 8
_MOST_BACKUPS = 600_000  # of pairs or edges, over all those steps
_SHARE = 0.3
_POSTERIOR_SHARE = 0.5
_PRESUMED = 3.0  # deviations by which an action always taken is presumed better than one hardly ever
_NOTABLE = 1.5  # standard errors
_FEW = 30  # rows of a pair
_RARE = 20  # times fewer than its state's commonest action has
_CONFIDENCE = 0.99


def penalty(model: Model, episodes: Episodes, seed: int) -> np.ndarray:
    """(H, S, A) from the uncertainty of one backup, r + P V, for typical cases.

    One term is how far the backup varies between draws of the model, against the state's usual actions.
    The other covers what draws cannot show, since they trust the model's pooling: the standard error
    that the pair's own n rewards would have, and a share of one more visit that ends as badly as any does.
    On top come the small-sample penalty, and the charge for an action that belongs to other steps.
    """
    rng, support, tries = np.random.default_rng(seed), model.support, model.visits.sum(0)
    cases, (steps, nearest) = episodes.contexts[rng.permutation(len(episodes))[:_CASES]], _some_steps(model)
    mdps = model.mdps(cases)
    values = plan(mdps).values
    expected = backups(mdps, values, steps)

    usual = ((tries + 1e-3) / (tries + 1e-3).sum(1, keepdims=True))[..., None].astype(expected.dtype)

    def variance(draw_rng: np.random.Generator) -> np.ndarray:
        error = backups(model.draw(draw_rng).mdps(cases), values, steps) - expected
        error -= (error * usual).sum(2, keepdims=True)
        return np.einsum("...n,...n->...", error, error, dtype=float) / len(cases)

    draws = int(np.clip(_DRAWS * _MOST_BACKUPS // (_STEPS * _backups(model)), _DRAWS // 2, _DRAWS))
    deviation = np.sqrt(sum(map(variance, np.random.default_rng(seed).spawn(draws))) / draws)

    payments, seen = model.rewards.predict(cases), model.tried.ravel()[support.pair]
    ahead = model.discount * values[1:].mean(-1)[:, support.next_state[seen]]
    worst = np.array([(payments[h][seen].mean(1) + ahead[h]).min() for h in steps])
    drop = (expected.mean(-1) - worst[:, None, None]).clip(0)
    error = episodes.reward.std() / np.sqrt(tries + 1)
    charge = _SHARE * (deviation + error + drop / (tries + 1))
    return (
        charge[nearest]
        + _small_sample_penalty(model, episodes, ahead.std(1).max())
        + model.lacking * model.bar
    )


def posterior_penalty(model: Model, episodes: Episodes, moves: Transitions, rewards: Rewards) -> np.ndarray:
    """(H, S, A) for a model of counts, a share of what one backup adds to a value's posterior deviation.

    A pair never tried is held to be as bad as the worst that was. The other charges are those of `penalty`.
    """
    support, (steps, nearest), tried = model.support, _some_steps(model), model.tried.ravel()
    solution = plan(model.mdps(episodes.contexts[:1]))
    values, charge = solution.values[..., 0], []
    ahead = model.discount * values[steps + 1]
    small_sample = _small_sample_penalty(model, episodes, ahead.std(1).max()).ravel()

    def total(by_edge: np.ndarray) -> np.ndarray:
        return np.bincount(support.pair, by_edge, tried.size)

    backed_up = []
    for worth in ahead:
        outcome = rewards.means[0] + worth[support.next_state]
        q = total(moves.context_free[0] * outcome)
        spread = total(moves.context_free[0] * (outcome - q[support.pair]) ** 2)
        backed_up.append((q, np.sqrt(spread / (total(moves.counts[0]) + 1) + rewards.error**2)))
    later = _later_errors(
        model, moves, solution.choices[..., 0].astype(int), [each for _, each in backed_up], nearest
    )
    for worth, (q, deviation), step in zip(ahead, backed_up, steps, strict=True):
        added = np.hypot(deviation, later[step]) - later[step]
        own = _POSTERIOR_SHARE * added + small_sample - _behaviour_prior(model, episodes, q, worth, deviation)
        charge.append(np.where(tried, own, (q - (q - own)[tried].min()).clip(0)))
    return np.reshape(charge, (-1, *model.allowed.shape))[nearest] + model.lacking * model.bar


def _later_errors(
    model: Model, moves: Transitions, choices: np.ndarray, deviations: list[np.ndarray], nearest: np.ndarray
) -> np.ndarray:
    """(H, S * A) the standard error of what follows each pair, under the plan's `choices` (H, S).

    The errors of different pairs are independent, so they add in squares, as in O'Donoghue and others' (2018)
    uncertainty Bellman equation. Charging each in full would undervalue a long chain of seldom-seen states.
    """
    from scipy.sparse import csr_array

    support, states = model.support, np.arange(choices.shape[1])
    onward = csr_array(
        (moves.context_free[0], support.next_state, support.offsets), (model.allowed.size, len(states) + 1)
    )
    errors, found = np.zeros(len(states) + 1), np.zeros((len(choices), model.allowed.size), np.float32)
    for step in (
        [0] * min(int(model.remaining[0]), 100) if len(choices) == 1 else reversed(range(len(choices)))
    ):
        found[step] = model.discount * (onward @ errors)
        chosen = states * support.n_actions + choices[step].clip(0)
        errors[:-1] = np.hypot(found[step], deviations[nearest[step]])[chosen] * (choices[step] >= 0)
    return found


def _behaviour_prior(
    model: Model, episodes: Episodes, q: np.ndarray, worth: np.ndarray, deviation: np.ndarray
) -> np.ndarray:
    """(S * A,) what the backups `q` miss where the logged behaviour favoured the better actions.

    Shrinking treats a state's actions alike. If the commoner ones then keep doing better than the model
    says, the prior should have been higher for them, and that counts as far as the prior does. A deliberate
    choice is also presumed to be a good one, as far as that evidence allows, since a small log gives little.
    """
    tries, known = model.visits.sum(0), episodes.next_state != UNKNOWN
    pair = (episodes.state * tries.shape[1] + episodes.action)[known]
    outcome = episodes.reward[known] + worth[episodes.arrivals(len(tries))[known]]
    share = tries / tries.sum(1, keepdims=True).clip(1)
    favour = (share - (share**2).sum(1, keepdims=True)).ravel()
    scores = np.bincount(pair, outcome - q[pair], len(q)) * favour
    evidence = scores.sum() / np.sqrt(scores @ scores + 1e-300)
    slope = scores.sum() / ((favour * deviation)[pair] ** 2).sum().clip(1e-300)
    slope *= 1 - (_NOTABLE / max(evidence, _NOTABLE)) ** 2
    presumed = _PRESUMED * NormalDist().cdf(evidence - _NOTABLE) * _deliberate(tries).repeat(tries.shape[1])
    return favour * deviation * (presumed + slope * deviation)


def _deliberate(tries: np.ndarray) -> np.ndarray:
    """(S,) the share of the differences between a state's `tries` (S, A) that is not chance."""
    n, others = tries.sum(1), max(tries.shape[1] - 1, 1)
    due = n[n > 0, None] / tries.shape[1]
    excess = ((tries[n > 0] - due) ** 2 / due).sum() / others - len(due)
    dispersion = max(excess, 0) / max(n.sum() - len(due), 1)
    return n * dispersion / (n * dispersion + 1)


def _some_steps(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """A few steps, and for each of the model's the position of the nearest."""
    horizon = len(model.visits)
    count = np.clip(_MOST_BACKUPS // _backups(model), 2, _STEPS)
    steps = np.unique(np.linspace(0, horizon - 1, count).round().astype(int))
    return steps, np.abs(np.arange(horizon)[:, None] - steps).argmin(1)


def _backups(model: Model) -> int:
    """The work of one step."""
    return max(len(model.support), model.allowed.size)


def _small_sample_penalty(model: Model, episodes: Episodes, spread: float) -> np.ndarray:
    """(S, A) for a pair that is rare in its state, what Student's bound on its mean adds to the normal one.

    A few rows cannot show their own variance, and one shows nothing. `spread` is that of what follows.
    """
    tries, small_sample = model.visits.sum(0), np.zeros(model.allowed.shape)
    rare = (tries > 0) & (tries < _FEW) & (tries * _RARE <= tries.max(1, keepdims=True))
    if rare.any():
        from scipy.special import ndtri, stdtrit

        pair, n = episodes.state * tries.shape[1] + episodes.action, tries[rare]
        centred = episodes.reward - episodes.reward.mean()
        mean, square = (np.bincount(pair, centred**k, tries.size)[rare.ravel()] / n for k in (1, 2))
        variance = np.maximum(square - mean**2, centred.var()) + spread**2
        width = stdtrit((n - 1).clip(1), _CONFIDENCE) - ndtri(_CONFIDENCE)
        small_sample[rare] = np.where(n > 1, np.minimum(width * np.sqrt(variance / n), model.bar), model.bar)
    return small_sample
