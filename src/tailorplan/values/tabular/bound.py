"""How much a policy may still lose against the best one: an estimate, from draws of its model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from tailorplan._runtime.simd import WIDTH
from tailorplan.data.episodes import Episodes
from tailorplan.data.ranges import envelope
from tailorplan.data.tags import saveable
from tailorplan.planning.induction import plan
from tailorplan.planning.mdps import MDPs, Steps
from tailorplan.values.tabular.calibration import Block, blocks, missed_error, rescaled
from tailorplan.values.tabular.model import Model

DRAWS = 24
_CASES = 192
_MODEL_ERROR = 0.42  # how far the log of the true regret strays from that of the draws, on known problems
_MOST_RESCALED = 500_000  # steps times edges


@saveable("shortfalls")
@dataclass(frozen=True, eq=False)
class PosteriorRegret:
    """The policy's mean regret in each draw of its model, on cases like those that it was learned from."""

    drawn: np.ndarray  # (draws,)
    most: float  # the widest gap between two returns, possible or else seen

    def bound(self, delta: float) -> float:
        """The 1 - delta quantile of the draws, or of a log-normal law around the typical one if higher."""
        if not np.isfinite(self.most):
            return np.inf
        stretch = np.exp(-NormalDist().inv_cdf(delta) * _MODEL_ERROR)
        return float(min(max(np.median(self.drawn) * stretch, np.quantile(self.drawn, 1 - delta)), self.most))


NO_EVIDENCE = PosteriorRegret(np.empty(0), np.inf)


def posterior_regret(model: Model, episodes: Episodes, draws: list[Model]) -> PosteriorRegret:
    """In each draw, the best plan's value minus that of the model's own plan.

    Draws that depend on the context are first rescaled by what the log shows of the model's errors.
    """
    (low, high), limits = model.reward_range, _return_limits(model, episodes)
    if low == high and limits[0, 0] == limits[1, 0]:  # nothing limits what is still to be found
        return NO_EVIDENCE
    order = np.random.default_rng(0).permutation(len(episodes))
    sample, missed = episodes.take(order[:_CASES]), None
    if all(_ignores(each, sample.contexts[:WIDTH]) for each in (model, draws[0])):
        sample = replace(sample, contexts=sample.contexts[np.zeros(len(sample), int)])
    elif len(model.visits) * len(model.support) <= _MOST_RESCALED:
        missed = missed_error(model, episodes, order)
    weight, drawn = np.ones(len(sample)) if sample.weight is None else sample.weight, np.zeros(len(draws))
    for block in blocks(model, sample):
        worlds = _drawn(block, draws) if missed is None else rescaled(block, draws, missed)
        drawn += _regrets(block, worlds, limits) @ weight[block.cases] / weight.sum()
    seen = np.ptp(envelope(episodes.discounted(model.discount), np.arange(len(episodes))))
    return PosteriorRegret(drawn, float(min(max(seen, drawn.max()), limits[1, 0] - limits[0, 0])))


def _ignores(model: Model, contexts: np.ndarray) -> bool:
    tables = (part.predict(contexts).tables for part in (model.transitions, model.rewards))
    return all((table == table[..., :1]).all() for table in tables)


def _drawn(block: Block, draws: list[Model]) -> Iterator[MDPs]:
    """The draws' MDPs. Those of a lone case lie side by side, so that one plan serves many."""
    together = WIDTH if len(block.contexts) == 1 else 1
    for first in range(0, len(draws), together):
        each = [draw.mdps(block.contexts) for draw in draws[first : first + together]]
        moves, paid = Steps.joined([m.probabilities for m in each]), Steps.joined([m.rewards for m in each])
        yield replace(block.mdps, probabilities=moves, rewards=paid)


def _regrets(block: Block, worlds: Iterator[MDPs], limits: np.ndarray) -> np.ndarray:
    """(draws, cases) what the block's plan loses in the draws `worlds`. No return lies outside `limits`.

    A pair never tried pays the best plan the highest reward and leads it to the best state. It pays our plan
    the lowest, and leads it to the worst. Where rewards vary by step, a state never seen at some step may
    pay the best plan the highest there.
    """
    model, rewards = block.model, block.mdps.rewards
    (low, high), untried = model.reward_range, ~model.tried
    later = model.discount * plan(block.mdps, bonus=block.fees).values[1:]
    fear = np.maximum(low + later.min((1, 2)), limits[0])[:, None, None] * untried + block.fees
    hope = np.minimum(high + later.max((1, 2)), limits[1])[:, None, None] * untried + block.fees
    if len(rewards.tables) > 1:
        paid = rewards.tables.mean(-1)[rewards.phases].reshape(hope.shape)
        hope += (~model.visits.any(2, keepdims=True) & model.tried) * (paid.max((1, 2), keepdims=True) - paid)
    follow: np.ndarray | None = block.actions
    if (
        n := len(block.contexts)
    ) == 1:  # closing the other actions takes a sixteenth of the memory that following does
        follow, fear = None, np.where(block.actions == np.arange(untried.shape[1]), fear, -1e30)
    step, state, _, mdp = (index[block.episodes.first] for index in block.cells)
    regrets, everything = [], model.permitted(block.eligible, untried=True)
    for world in worlds:
        mdps = replace(_ended(world, untried), permitted=everything)
        start = step, state, np.arange(0, len(mdps), n)[:, None] + mdp
        best, ours = (
            plan(mdps, follow=actions, bonus=bonus).values[start]
            for actions, bonus in ((None, hope), (follow, fear))
        )
        regrets.append(np.minimum(best, limits[1, step]) - ours)
    return np.vstack(regrets).clip(0)


def _ended(mdps: MDPs, pairs: np.ndarray) -> MDPs:
    """The MDPs in which these pairs (S, A) pay nothing and end the episode."""
    kept = ~pairs.reshape(-1, 1)
    probabilities = Steps(mdps.probabilities.tables * kept[mdps.support.pair], mdps.probabilities.phases)
    return replace(
        mdps, probabilities=probabilities, rewards=Steps(mdps.rewards.tables * kept, mdps.rewards.phases)
    )


def _return_limits(model: Model, episodes: Episodes) -> np.ndarray:
    """(2, H) the lowest and the highest return from each step on.

    An extreme reward that only ever came with an episode's end is paid once, unless the space allows more.
    """
    last, going = np.array(model.reward_range), np.ones(len(episodes.reward), bool)
    going[episodes.last] = False
    earlier = last
    if going.any() and not model.ongoing:
        usual = np.clip(envelope(episodes.reward[going], episodes.case[going]), *last)
        earlier = np.where(last == envelope(episodes.reward, episodes.case), usual, last)
    longest = earlier[:, None] * model.remaining + np.outer(last - earlier, np.ones(len(model.visits)))
    if model.terminal.any() or (model.support.next_state == model.support.n_states).any():
        return np.array([np.minimum(longest[0], last[0]), np.maximum(longest[1], last[1])])
    return longest
