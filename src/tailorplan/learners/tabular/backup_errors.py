"""What the log's TD residuals show of a model's errors in the backups, r + P V."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from tailorplan.data.episodes import UNKNOWN, Episodes
from tailorplan.learners.tabular.model import Model
from tailorplan.planning.induction import Solution, backups, mean_rewards, plan
from tailorplan.planning.mdps import MDPs, Steps

_TESTED = 8000  # episodes whose TD residuals are read
_MOST_BLOCKS = 32
_UNDETECTED = 0.1  # the share of a draw's squared error that stands where the context seems idle
_PRIOR_ROWS = np.geomspace(0.5, 10_000, 60)  # what the prior may be worth
_SHRINKAGE = 2  # rows' worth by which a pair's noise is shrunk to its state's, and that to the log's
_STRIKING = 3.0  # standard errors


@dataclass(frozen=True, eq=False)
class Block:
    """Some episodes and the model's plan for them. Cases that are alike share one of the n MDPs."""

    model: Model
    cases: np.ndarray  # which of all the episodes these are
    episodes: Episodes
    contexts: np.ndarray  # (n, d)
    eligible: np.ndarray  # (n, A)
    cells: tuple[np.ndarray, ...]  # each row's step, state, action and MDP

    @cached_property
    def mdps(self) -> MDPs:
        return self.model.mdps(self.contexts, self.eligible)

    @cached_property
    def actions(self) -> np.ndarray:
        """(H, S, n) what the policy does."""
        return plan(self.mdps, bonus=self.model.caution).actions

    @cached_property
    def fees(self) -> np.ndarray:
        """(H, S, A) the prices as a bonus. The best plan, too, must pay for what it uses."""
        prices = self.model.prices
        return np.broadcast_to(0.0 if prices is None else -prices[:, None], self.model.visits.shape)

    @cached_property
    def best(self) -> np.ndarray:
        """(H + 1, S + 1, n) the best values in the model."""
        return plan(self.mdps, bonus=self.fees).values

    @cached_property
    def followed(self) -> Solution:
        """The policy's values in the model."""
        return plan(self.mdps, follow=self.actions, bonus=self.fees, keep_q=True)


def blocks(model: Model, episodes: Episodes) -> Iterator[Block]:
    traits = np.ascontiguousarray(np.hstack([episodes.contexts, episodes.eligible]))
    _, distinct, alike = np.unique(traits.view(f"V{traits[0].nbytes}").ravel(), True, True)
    for block in model.blocks(len(distinct)):
        cases, shown = np.flatnonzero((block.start <= alike) & (alike < block.stop)), distinct[block]
        own, last = episodes.take(cases), len(model.visits) - 1
        cells = own.step.clip(max=last), own.state, own.action, alike[cases][own.case] - block.start
        yield Block(model, cases, own, episodes.contexts[shown], episodes.eligible[shown], cells)


def standard_errors(model: Model, episodes: Episodes, order: np.ndarray) -> np.ndarray:
    """(S, A) the standard errors of a `constant` model's backups, judged on the first episodes in `order`.

    With n rows of variance v, and a prior worth k rows, a pair's squared error is v / (n + k), and its mean
    residual's square is v / n less that. So the residuals tell k, which is taken one standard error low.
    A striking residual is an error in itself.
    """
    tested, shape, tries = episodes.take(order[:_TESTED]), model.allowed.shape, model.visits.sum(0).ravel()
    alike = replace(tested, contexts=np.zeros_like(tested.contexts), eligible=np.ones_like(tested.eligible))
    block = next(blocks(model, alike))
    q = backups(block.mdps, block.best, np.arange(len(model.visits)))  # `keep_q` takes 16 times the memory
    _, pair, td = _residuals(block, block.best, q[block.cells])
    n = np.bincount(pair, minlength=len(tries))
    mean = np.bincount(pair, td, len(n)) / n.clip(1)
    squares, spare = np.bincount(pair, (td - mean[pair]) ** 2, len(n)), (n - 1).clip(0)

    many = n > 1
    own = squares[many] / spare[many]
    absorbed = own - (n * mean**2)[many]  # by fitting; negative where the model is shrunk too far
    expected = np.array([own @ (n[many] / (tries[many] + k)) for k in _PRIOR_ROWS])
    prior = _PRIOR_ROWS[(expected[1:] > abs(absorbed.sum()) + np.linalg.norm(absorbed)).sum()]

    noise = (squares.sum() + np.ptp(model.reward_range) ** 2 / 4) / (spare.sum() + 1)
    noise = (squares.reshape(shape).sum(1) + _SHRINKAGE * noise) / (spare.reshape(shape).sum(1) + _SHRINKAGE)
    noise = (squares + _SHRINKAGE * noise.repeat(shape[1])) / (spare + _SHRINKAGE)
    misfit = (mean**2 - _STRIKING**2 * noise / n.clip(1)).clip(0)
    return np.sqrt(noise / (tries + prior) + misfit).reshape(shape)


def missed_error(model: Model, episodes: Episodes, order: np.ndarray) -> float:
    """The mean squared error that draws cannot show, judged on the first episodes in `order`.

    One part is what a regression on the context's ranks still finds in each pair's TD residuals, beyond
    chance. The other is one more surprise of the large kind, which counts where rare events decide.
    """
    tested = episodes.take(order[:_TESTED])
    parts = (
        _residuals(block, block.followed.values, block.followed.q[block.cells] - block.fees[block.cells[:3]])
        for block in islice(blocks(model, tested), _MOST_BLOCKS)
    )
    case, pair, td = map(np.concatenate, zip(*parts, strict=True))
    if not td.any():
        return 0.0
    _, pair, visits = np.unique(pair, return_inverse=True, return_counts=True)
    found = chance = 0.0
    for feature in (np.ones(len(tested)), *map(_standard_ranks, tested.contexts.T)):
        score = feature[case] * td
        found += (np.bincount(pair, score) ** 2 / visits).sum()
        chance += (np.bincount(pair, score**2) / visits).sum()
    # Features that go together find the same misfit many times, hence the upper limit.
    misfit = np.clip(found - chance, 0, chance) / len(td)
    return float(misfit + np.average(td**2, weights=td**2) / len(episodes.reward))


def rescaled(block: Block, draws: list[Model], missed: float) -> Iterator[MDPs]:
    """For each draw, the model's MDPs with that draw's errors added to their rewards.

    Draws move overlapping effects independently, and so can stray much further than the data allows. Here
    they go little further than the context's fitted effect on the advantages, and then further by `missed`.
    """
    model, mdps, q, cells = block.model, block.mdps, block.followed.q, block.cells
    ahead = Steps.of(model.discount * block.followed.values[1:, model.support.next_state], len(q))

    def backed_up(of: MDPs) -> np.ndarray:
        later = mean_rewards(of.support, of.probabilities, ahead)
        return of.rewards.tables[of.rewards.phases] + later.tables[later.phases]

    usual = model.visits / model.visits.sum(2, keepdims=True).clip(1)
    personal = (q - np.einsum("hsan,hsa->hsn", q, usual)[:, :, None]).var(-1)[cells[:3]].mean()
    expected, paid = backed_up(mdps), mdps.rewards.tables[mdps.rewards.phases]
    for draw in draws:
        error = backed_up(draw.mdps(block.contexts)) - expected
        size = np.mean(error.reshape(q.shape)[cells] ** 2)
        scale = np.sqrt((min(size, _UNDETECTED * size + personal) + missed) / size) if size else 1
        yield replace(mdps, rewards=Steps.of(paid + error * float(scale), len(q)))


def _residuals(block: Block, values: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The case, pair and TD residual of each row whose sequel is known. `q` holds the rows' backups."""
    model, rows, (step, state, action, mdp) = block.model, block.episodes, block.cells
    ahead = values[step + 1, rows.arrivals(model.support.n_states), mdp]
    paid = rows.reward.clip(*model.reward_range)  # or the saved draws would scale with one outlying reward
    td = paid + model.discount * ahead - q
    known = (rows.next_state != UNKNOWN) | ((step == len(model.visits) - 1) & (not model.ongoing))
    return block.cases[rows.case[known]], (state * model.support.n_actions + action)[known], td[known]


def _standard_ranks(values: np.ndarray) -> np.ndarray:
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - counts / 2)[which]
    return (ranks - ranks.mean()) / (ranks.std() or 1)
