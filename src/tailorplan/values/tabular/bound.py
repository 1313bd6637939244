"""How much a policy may still lose against the best one: an estimate, from draws of its model."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from tailorplan._runtime.simd import padded
from tailorplan.data.episodes import Episodes
from tailorplan.data.tags import saveable
from tailorplan.planning.induction import plan
from tailorplan.planning.mdps import MDPs, Steps
from tailorplan.values.tabular.model import Model

DRAWS = 24
_CASES = 192
_MODEL_ERROR = 0.42  # how far the log of the true regret strays from that of the draws, on known problems


@saveable("shortfalls")
@dataclass(frozen=True, eq=False)
class PosteriorRegret:
    """The policy's mean regret in each draw of its model, on cases like those that it was learned from."""

    drawn: np.ndarray  # (draws,)
    most: float  # the widest gap between two returns

    def bound(self, delta: float) -> float:
        """The 1 - delta quantile of the draws, or of a log-normal law around the typical one if higher."""
        if not np.isfinite(self.most):
            return np.inf
        stretch = np.exp(-NormalDist().inv_cdf(delta) * _MODEL_ERROR)
        return float(min(max(np.median(self.drawn) * stretch, np.quantile(self.drawn, 1 - delta)), self.most))


NO_EVIDENCE = PosteriorRegret(np.empty(0), np.inf)


def posterior_regret(model: Model, episodes: Episodes, draws: list[Model]) -> PosteriorRegret:
    """In each draw, the best plan's value minus that of the model's own plan.

    A pair never tried pays the best plan the highest reward for as long as that helps, and our plan the
    lowest. A state never seen at some step may pay the best plan the highest reward at that step.
    """
    (low, high), steps = model.reward_range, float(model.remaining[0])
    if low == high:  # no reward has stood out yet, so nothing limits what is still to be found
        return NO_EVIDENCE
    picked = np.random.default_rng(0).permutation(len(episodes))[:_CASES]
    weight = np.ones(len(picked)) if episodes.weight is None else episodes.weight[picked]
    left, untried = model.remaining[:, None, None], ~model.tried
    hope, fear = np.maximum(high, high * left) * untried, np.minimum(low, low * left) * untried
    if model.prices is not None:  # the best plan, too, must pay for what it uses
        hope, fear = hope - model.prices[:, None], fear - model.prices[:, None]
    unseen = ~model.visits.any(2, keepdims=True) & model.tried
    drawn = np.zeros(len(draws))
    # Cases that are alike share a plan, which matters where there are many states and few contexts.
    _, distinct, alike = np.unique(
        np.column_stack([episodes.contexts[picked], episodes.eligible[picked]]), True, True, axis=0
    )
    for block in model.blocks(len(distinct)):
        cases, inside = padded(picked[distinct[block]]), (block.start <= alike) & (alike < block.stop)
        x, eligible, first = (
            episodes.contexts[cases],
            episodes.eligible[cases],
            episodes.first[picked[inside]],
        )
        start = (
            episodes.step[first].clip(max=len(left) - 1),
            episodes.state[first],
            alike[inside] - block.start,
        )
        ours = plan(model.mdps(x, eligible), bonus=model.caution).actions
        for k, draw in enumerate(draws):
            mdps = _ended(draw.mdps(x, eligible, untried=True), untried)
            optimism = unseen * (
                high - mdps.rewards.tables.mean(-1)[mdps.rewards.phases].reshape(unseen.shape)
            ).clip(0)
            best = plan(mdps, bonus=hope + optimism).values[start]
            drawn[k] += (best - plan(mdps, follow=ours, bonus=fear).values[start]).clip(0) @ weight[inside]
    ends_early = model.terminal.any() or (model.support.following == model.support.n_states).any()
    most = max(high, high * steps) - min(low, low * steps) if ends_early else (high - low) * steps
    return PosteriorRegret(drawn / weight.sum(), most)


def _ended(mdps: MDPs, pairs: np.ndarray) -> MDPs:
    """The MDPs in which these pairs (S, A) pay nothing and end the episode."""
    kept = ~pairs.reshape(-1, 1)
    probabilities = Steps(mdps.chances.tables * kept[mdps.support.pair], mdps.chances.phases)
    return replace(
        mdps, chances=probabilities, rewards=Steps(mdps.rewards.tables * kept, mdps.rewards.phases)
    )
