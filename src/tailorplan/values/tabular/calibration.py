"""Rescale a model's draws by what the log shows of its errors in the backups, r + P V."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from tailorplan.data.episodes import UNKNOWN, Episodes
from tailorplan.planning.induction import Solution, mean_rewards, plan
from tailorplan.planning.mdps import MDPs, Steps
from tailorplan.values.tabular.model import Model

_TESTED = 8000  # episodes whose TD residuals are read
_MOST_BLOCKS = 16
_UNDETECTED = 0.1  # the share of a draw's squared error that stands where the context seems idle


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


def missed_error(model: Model, episodes: Episodes, order: np.ndarray) -> float:
    """The mean squared error that draws cannot show, judged on the first episodes in `order`.

    One part is what a regression on the context's ranks still finds in each pair's TD residuals, beyond
    chance. The other is one more surprise of the large kind, which counts where rare events decide.
    """
    tested = episodes.take(order[:_TESTED])
    parts = map(_residuals, islice(blocks(model, tested), _MOST_BLOCKS))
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

    def backups(of: MDPs) -> np.ndarray:
        later = mean_rewards(of.support, of.probabilities, ahead)
        return of.rewards.tables[of.rewards.phases] + later.tables[later.phases]

    usual = model.visits / model.visits.sum(2, keepdims=True).clip(1)
    personal = (q - np.einsum("hsan,hsa->hsn", q, usual)[:, :, None]).var(-1)[cells[:3]].mean()
    expected, paid = backups(mdps), mdps.rewards.tables[mdps.rewards.phases]
    for draw in draws:
        error = backups(draw.mdps(block.contexts)) - expected
        size = np.mean(error.reshape(q.shape)[cells] ** 2)
        scale = np.sqrt((min(size, _UNDETECTED * size + personal) + missed) / size) if size else 1
        yield replace(mdps, rewards=Steps.of(paid + error * float(scale), len(q)))


def _residuals(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The case, pair and TD residual of each row whose sequel is known."""
    model, rows, (step, state, action, mdp) = block.model, block.episodes, block.cells
    ahead = block.followed.values[step + 1, rows.arrivals(model.support.n_states), mdp]
    paid = rows.reward.clip(*model.reward_range)  # or the saved draws would scale with one wild reward
    td = paid + block.fees[step, state, action] + model.discount * ahead - block.followed.q[block.cells]
    known = (rows.next_state != UNKNOWN) | ((step == len(model.visits) - 1) & (not model.ongoing))
    return block.cases[rows.case[known]], (state * model.support.n_actions + action)[known], td[known]


def _standard_ranks(values: np.ndarray) -> np.ndarray:
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - counts / 2)[which]
    return (ranks - ranks.mean()) / (ranks.std() or 1)
