"""How much a policy may still lose against the best one: an estimate, from draws of its model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from tailorplan._runtime.simd import WIDTH
from tailorplan.data.episodes import Episodes
from tailorplan.data.ranges import envelope
from tailorplan.data.tags import saveable
from tailorplan.learners.tabular.backup_errors import Block, blocks, missed_error, rescaled, standard_errors
from tailorplan.learners.tabular.model import Model
from tailorplan.planning.induction import plan, unpaid
from tailorplan.planning.mdps import MDPs, Steps

DRAWS = 24
FEWEST_TRIES = 10
"""With fewer, an outcome that comes one time in four may well not have been seen (0.75 ** 10 is 6%)."""
_CASES = 192
_MODEL_ERROR = 0.42  # how far the log of the true regret strays from that of the draws, on known problems
_MOST_RESCALED = 500_000  # steps times edges


@saveable("shortfalls")
@dataclass(frozen=True, eq=False)
class PosteriorRegret:
    """The policy's mean regret in each draw of its model, on cases like those that it was learned from."""

    drawn: np.ndarray  # (draws,), or none where the log supports no bound
    most: float  # the widest gap between two returns, possible or else seen

    def bound(self, delta: float) -> float:
        """The 1 - delta quantile of the draws, or of a log-normal law around the typical one if higher.

        With no draws, it is the range of returns.
        """
        if not len(self.drawn) or not np.isfinite(self.most):
            return self.most
        stretch = np.exp(-NormalDist().inv_cdf(delta) * _MODEL_ERROR)
        return float(min(max(np.median(self.drawn) * stretch, np.quantile(self.drawn, 1 - delta)), self.most))


NO_EVIDENCE = PosteriorRegret(np.empty(0), np.inf)


def posterior_regret(model: Model, episodes: Episodes, draws: list[Model]) -> PosteriorRegret:
    """In each draw, the best plan's value minus that of the model's own plan.

    Draws that depend on the context are first rescaled by what the log shows of the model's errors. For a
    `constant` model only their number counts: they are made afresh, from those errors alone.
    """
    (low, high), limits = model.reward_range, _return_limits(model, episodes)
    if low == high and limits[0, 0] == limits[1, 0]:  # nothing limits what is still to be found
        return NO_EVIDENCE
    order = np.random.default_rng(0).permutation(len(episodes))
    sample, missed = episodes.take(order[:_CASES]), None
    errors = standard_errors(model, episodes, order) if model.constant else None
    if model.constant or all(_ignores(each, sample.contexts[:WIDTH]) for each in (model, draws[0])):
        sample = replace(sample, contexts=sample.contexts[np.zeros(len(sample), int)])
    elif len(model.visits) * len(model.support) <= _MOST_RESCALED:
        missed = missed_error(model, episodes, order)
    weight, drawn = np.ones(len(sample)) if sample.weight is None else sample.weight, np.zeros(len(draws))
    for block in blocks(model, sample):
        versus = _Comparison(block, limits)
        if errors is not None:
            regrets = _perturbed_regrets(versus, errors, len(draws))
        else:
            redrawn = _drawn(block, draws) if missed is None else rescaled(block, draws, missed)
            regrets = (versus.regrets(each, versus.optimistic) for each in redrawn)
        drawn += np.vstack(list(regrets)) @ weight[block.cases] / weight.sum()
    seen = np.ptp(envelope(episodes.discounted(model.discount), np.arange(len(episodes))))
    return PosteriorRegret(drawn, float(min(max(seen, drawn.max()), limits[1, 0] - limits[0, 0])))


def escape_probability(model: Model, episodes: Episodes) -> float:
    """The highest chance that any policy has of meeting a pair that was seldom tried.

    No draw knows of a reward larger than any seen, which may lie beyond such a pair. While this is high
    there is more to explore, as in E³ (Kearns and Singh, 2002).
    """
    sample, total = episodes.take(np.random.default_rng(0).permutation(len(episodes))[:_CASES]), 0.0
    seldom = model.visits.sum(0) < FEWEST_TRIES
    for block in blocks(model, sample):
        step, state, _, mdp = (index[block.episodes.first] for index in block.cells)
        mdps = replace(_ended(unpaid(block.mdps), seldom), permitted=model.permitted(block.eligible, True))
        total += (
            plan(mdps, bonus=np.broadcast_to(1.0 * seldom, model.visits.shape)).values[step, state, mdp].sum()
        )
    return float(total / len(sample))


@dataclass(frozen=True, eq=False)
class _Comparison:
    """A block's plan against the best one. An untried pair ends the episode, and pays each a fixed sum."""

    block: Block
    limits: np.ndarray  # (2, H) no return lies outside

    @cached_property
    def optimistic(self) -> np.ndarray:
        """(H, S, A) the most for the best plan: the highest reward, and then the best state.

        Where rewards vary by step, a state never seen at some step may pay the highest there.
        """
        model, rewards = self.block.model, self.block.mdps.rewards
        most = model.reward_range[1] + model.discount * self.block.best[1:].max((1, 2))
        optimistic = np.minimum(most, self.limits[1])[:, None, None] * ~model.tried
        if len(rewards.tables) > 1:
            paid = rewards.tables.mean(-1)[rewards.phases].reshape(optimistic.shape)
            unseen = ~model.visits.any(2, keepdims=True) & model.tried
            optimistic += unseen * (paid.max((1, 2), keepdims=True) - paid)
        return optimistic

    @cached_property
    def _ours(self) -> tuple[np.ndarray | None, np.ndarray]:
        """The actions to follow, and their bonus: the lowest reward, and then the worst state."""
        block, model = self.block, self.block.model
        least = model.reward_range[0] + model.discount * block.best[1:].min((1, 2))
        pessimistic = np.maximum(least, self.limits[0])[:, None, None] * ~model.tried + block.fees
        if len(block.contexts) > 1:
            return block.actions, pessimistic
        # Closing the other actions takes a sixteenth of the memory that following does.
        return None, np.where(block.actions == np.arange(pessimistic.shape[2]), pessimistic, -1e30)

    def regrets(self, drawn: MDPs, bonus: np.ndarray, upsides: np.ndarray | None = None) -> np.ndarray:
        """(draws, cases) what our plan loses in `drawn`, whose draws lie side by side.

        Only the best plan gets the `bonus` (H, S, A) and the `upsides` (S * A, draws).
        """
        block, model, (follow, pessimistic) = self.block, self.block.model, self._ours
        step, state, _, mdp = (index[block.episodes.first] for index in block.cells)
        start = step, state, np.arange(0, len(drawn), len(block.contexts))[:, None] + mdp
        mdps = replace(_ended(drawn, ~model.tried), permitted=model.permitted(block.eligible, untried=True))
        ours = plan(mdps, follow=follow, bonus=pessimistic).values[start]
        if upsides is not None:
            mdps = replace(mdps, rewards=Steps(mdps.rewards.tables + upsides, mdps.rewards.phases))
        best = plan(mdps, bonus=bonus + block.fees).values[start]
        return (np.minimum(best, self.limits[1, step]) - ours).clip(0)


def _perturbed_regrets(versus: _Comparison, errors: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """The regrets in `count` draws that add normal noise, with deviations `errors` (S, A), to the rewards.

    A pair never tried is worth what its state is, unless a uniform draw ranks it above all the pairs of its
    action that were tried just once: then it pays its optimistic value. The policy's penalty on an action,
    such as for one that the behaviour policy avoided, counts against it up to one standard error.
    """
    block, model, rng = versus.block, versus.block.model, np.random.default_rng(0)
    bonus = block.best[:-1, :-1].max(-1, keepdims=True) * ~model.tried
    upside, tries = versus.optimistic[0] - bonus[0], model.visits.sum(0)
    if model.penalty is not None:
        accepted = np.take_along_axis(model.penalty, block.actions, 2).max(2, keepdims=True)
        bonus -= (model.penalty - accepted).clip(0, errors) * model.tried
    once = (tries[tries.sum(1) > 1] == 1).sum(0)  # (A,) in states that have another action to compare with
    # The maximum of m uniform numbers, to the power m, is uniform. The draws take its quantiles.
    quantiles, shape = (np.arange(count) + 0.5) / count, (count, *errors.shape)
    upsides = (upside * (rng.random(shape) ** once > quantiles[:, None, None])).reshape(count, -1).T
    noise = (errors * rng.standard_normal(shape)).reshape(count, -1).T
    moves, paid = block.mdps.probabilities, block.mdps.rewards
    for some in _together(block, count):
        rewards = Steps(paid.tables + noise[:, some], paid.phases)
        tables = np.broadcast_to(moves.tables, (*moves.tables.shape[:2], rewards.tables.shape[-1]))
        drawn = replace(block.mdps, probabilities=Steps(tables, moves.phases), rewards=rewards)
        yield versus.regrets(drawn, bonus, upsides[:, some])


def _ignores(model: Model, contexts: np.ndarray) -> bool:
    tables = (part.predict(contexts).tables for part in (model.transitions, model.rewards))
    return all((table == table[..., :1]).all() for table in tables)


def _together(block: Block, count: int) -> Iterator[slice]:
    """The draws that one plan serves. Those of a lone case lie side by side."""
    size = WIDTH if len(block.contexts) == 1 else 1
    return (slice(first, first + size) for first in range(0, count, size))


def _drawn(block: Block, draws: list[Model]) -> Iterator[MDPs]:
    for some in _together(block, len(draws)):
        each = [draw.mdps(block.contexts) for draw in draws[some]]
        moves, paid = Steps.joined([m.probabilities for m in each]), Steps.joined([m.rewards for m in each])
        yield replace(block.mdps, probabilities=moves, rewards=paid)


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
