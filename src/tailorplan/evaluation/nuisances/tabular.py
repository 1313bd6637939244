"""Nuisance estimates from a tabular model, for a log whose state is Markov."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailorplan._runtime.simd import padded
from tailorplan.data.episodes import ENDED, Episodes
from tailorplan.evaluation.targets.target import ByState
from tailorplan.ingest.log import Log
from tailorplan.learners.tabular.model import Model
from tailorplan.off_policy.behaviour import MarkovBehaviour
from tailorplan.off_policy.nuisances import Nuisances
from tailorplan.planning.context_free import best_context_free, first_open
from tailorplan.planning.induction import occupancy, plan
from tailorplan.planning.mdps import MDPs

_FORECASTS, _BY_POLICY = 3, 5


@dataclass(frozen=True, eq=False)
class Forecast:
    """A model's one-step predictions for each of m rows."""

    reward: np.ndarray
    confidence: np.ndarray | None = None  # the probability of the likeliest next state
    hit: np.ndarray | None = None  # 1 if that state followed, 0 if not, NaN if the log does not say


@dataclass(frozen=True, eq=False)
class TabularEstimates:
    """All that the folds' models say of their held-out rows."""

    forecast: Forecast
    behaviour: Nuisances
    context_free: Nuisances
    target: Nuisances

    @classmethod
    def of(cls, episodes: Episodes, table: np.ndarray) -> list["TabularEstimates"]:
        """For each target, from what `read_fold` gave, with every fold's rows in their places."""

        def nuisances(part: np.ndarray, deterministic: bool = True) -> Nuisances:
            action, (value, expected, ahead), ratio = part[0].astype(int), part[1:4, :, None], part[4]
            return Nuisances(
                action if deterministic else None,
                episodes.reward[:, None],
                value,
                expected if deterministic else value,
                ahead,
                ratio,
                np.log(ratio + 0.05)[:, None],
                None,
            )

        behaviour, context_free, *targets = table.T[_FORECASTS:].reshape(-1, _BY_POLICY, len(table))
        shared = Forecast(*table.T[:_FORECASTS]), nuisances(behaviour, False), nuisances(context_free)
        return [cls(*shared, nuisances(target)) for target in targets]


def read_fold(
    model: Model,
    log: Log,
    held: np.ndarray,
    behaviour: MarkovBehaviour,
    targets: Sequence[tuple[ByState, np.ndarray]],
) -> np.ndarray:
    """What a model of the other episodes says at the rows of those `held` (n,), for `TabularEstimates.of`.

    targets: each with its action (m,) at the log's rows.
    """
    episodes, discount = log.episodes, log.schema.discount
    penalised, seen = (
        _context_free(model, episodes.take(~held)),
        episodes.visits(model.visits.shape).sum(2) > 0,
    )
    early = episodes.censored & (episodes.lengths < len(seen))
    sees_next_state = episodes.completion is None and (episodes.next_state[episodes.last[early]] >= 0).all()

    def read(numbers: np.ndarray) -> np.ndarray:
        cases, part, rows = padded(numbers), episodes.take(numbers), episodes.rows(numbers)
        mdps = model.mdps(episodes.contexts[cases], episodes.eligible[cases])
        start, here = episodes.state[episodes.first[cases]], (part.step, part.state, part.case)
        usual = behaviour.table(cases, model.permitted(episodes.eligible[cases], untried=True))
        logged = occupancy(mdps, usual, start)[here]
        reward, going_on, confidence, hit = _one_step(mdps, part)
        ignoring = np.broadcast_to(first_open(penalised, mdps.permitted), (*seen.shape, len(mdps)))
        policies = [(usual, part.action), (ignoring, ignoring[here])]
        for by_state, actions in targets:
            table, action = by_state.table(seen, cases, ignoring), actions[rows]
            table[here] = action
            policies.append((table, action))
        columns = [reward, confidence, hit]
        for follow, action in policies:
            solution = plan(mdps, follow=follow, keep_q=True)
            expected = solution.q[part.step, part.state, part.action, part.case]
            if sees_next_state:
                ahead = solution.values[part.step + 1, np.maximum(part.next_state, ENDED), part.case]
            else:
                ahead = (expected - reward) / discount / np.maximum(going_on, 1e-3)
            ratio = (occupancy(mdps, follow, start)[here] + 1e-9) / (logged + 1e-9)
            columns += [action, solution.values[here], expected, ahead, ratio]
        return np.array(columns, float)

    numbers = np.flatnonzero(held)
    return np.hstack([read(numbers[block]) for block in model.blocks(len(numbers))]).T


def _context_free(model: Model, episodes: Episodes) -> np.ndarray:
    """(H, S, A) the penalised values of the model's best context-free policy, for a sample of these cases."""
    size = min(2 * next(model.blocks(len(episodes))).stop, len(episodes))
    sample = np.random.default_rng(0).choice(len(episodes), size, replace=False)
    mdps = model.mdps(episodes.contexts[sample], episodes.eligible[sample])
    return best_context_free(mdps, episodes.state[episodes.first[sample]], model.penalty)


def _one_step(mdps: MDPs, rows: Episodes) -> np.ndarray:
    """For each row: the mean reward, the probability of going on, and `Forecast`'s confidence and hit."""
    support, pair = mdps.support, rows.state * mdps.support.n_actions + rows.action
    edges = support.offsets[pair, None] + np.arange(np.diff(support.offsets).max())
    real = edges < support.offsets[pair + 1, None]
    edges = np.where(real, edges, 0)
    probabilities = (
        mdps.probabilities.tables[mdps.probabilities.phases[rows.step, None], edges, rows.case[:, None]]
        * real
    )
    next_state = support.next_state[edges]
    likeliest = next_state[np.arange(len(pair)), probabilities.argmax(1)]
    arrived = rows.arrivals(support.n_states)
    return np.array(
        [
            mdps.rewards.tables[mdps.rewards.phases[rows.step], pair, rows.case],
            (probabilities * ~np.append(mdps.terminal, True)[next_state]).sum(1),
            probabilities.max(1),
            np.where(arrived < 0, np.nan, likeliest == arrived),
        ]
    )
