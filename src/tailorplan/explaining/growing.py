"""Grow a tree on a policy's action values, and measure what it gives up."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tailorplan._runtime import progress
from tailorplan.data.episodes import Episodes
from tailorplan.data.history import History
from tailorplan.data.observations import Observations, Past, joined
from tailorplan.data.rules import actions_so_far
from tailorplan.data.schema import Schema
from tailorplan.errors import InputError, whole_number
from tailorplan.explaining.branches import Branches, Fork, Leaf
from tailorplan.explaining.model_rollouts import FEWEST_CASES, ROWS, ByHistory, by_state, roll_out
from tailorplan.explaining.questions import Question, menus, step_axis
from tailorplan.explaining.tree import Fidelity, Rule
from tailorplan.explaining.tree_search import Split, best_tree
from tailorplan.explaining.wording import conditions
from tailorplan.learners.action_values import ActionValues, masked

_HELD_OUT = 4  # one case in so many
_TRIALS = 60  # for up to eight leaves; a larger tree gets fewer, since each takes longer
_MOST_LEAVES, MOST_ITEMS = 100, 2_500
_DEPARTURE, _MOST_DEPARTURES = 0.6, 6  # a logged row's weight falls so for each earlier action of another's
_NUDGE = 0.02  # of a typical gap between actions: it is plainer to name an action that is open


@dataclass(frozen=True, eq=False)
class _Sample:
    """Decisions that cases face, with what the policy makes of them."""

    obs: Observations
    penalised: np.ndarray  # (m, A)
    weight: np.ndarray  # (m,) such that a weighted sum over the rows is a mean over the cases

    @classmethod
    def of(cls, learned: ActionValues, obs: Observations, weight: np.ndarray) -> "_Sample":
        penalised = learned.penalised(obs)
        return cls(obs, masked(penalised, np.isfinite(penalised), learned.offered(obs)), weight)


def sample_of(episodes: Episodes) -> Episodes:
    """Enough episodes to grow a tree on, drawn by their weights if they have any. Ids become positions."""
    rng, n = np.random.default_rng(0), len(episodes)
    if episodes.weight is None:
        order = rng.permutation(n)
    else:
        order = rng.choice(n, n, p=episodes.weight / episodes.weight.sum())
    enough = np.searchsorted(episodes.lengths[order].cumsum(), 2 * ROWS) + 1
    drawn = order[: max(enough, FEWEST_CASES // 3)]
    return replace(episodes.take(drawn), ids=drawn, weight=None)


def approximate(
    schema: Schema,
    learned: ActionValues,
    obs: Observations,
    past: Past,
    ids: np.ndarray | None,
    leaves: int,
    log: Episodes | None,
) -> tuple[Branches, Fidelity]:
    """Grow a tree on three quarters of the cases behind the rows `obs`, and measure it on the others.

    It is grown on the rows that the policy meets, and again with those that this first tree meets (AggreVaTe:
    Ross and Bagnell, 2014). They are simulated where the state is all that changes, and else logged.

    ids: (n,) the cases' ids, where some may have been drawn more than once.
    log: shows what follows an action, where the action values do not. Without it, the loss is then NaN.
    """
    leaves = min(whole_number(leaves, "leaves", 2), _MOST_LEAVES)
    if schema.space.features and len(schema.space.actions) > MOST_ITEMS:
        raise InputError(
            f"A tree chooses among at most {MOST_ITEMS:,} items; found {len(schema.space.actions):,}. Give "
            f"the policy a shorter list with `with_catalogue`, and `approximate` some cases."
        )
    rng, firsts = np.random.default_rng(0), np.flatnonzero(past.previous < 0)
    held, seen = (firsts[part] for part in _split(firsts if ids is None else ids, rng))
    obs = learned.situate(obs, past)
    probe = obs.take(firsts[:1])
    moves = learned.next_states(probe, probe.permitted.argmax(1), np.zeros(1)) is not None
    simulated, lasts = moves and not schema.measured.width, schema.ongoing or schema.space.horizon > 1
    if not (simulated or schema.ongoing or obs.step.any()) and lasts:
        raise InputError(
            "Every case is at its first step, and only a log can show what this policy meets later. Give "
            "`approximate` a log, or cases' rows so far."
        )

    def sample(cases: np.ndarray, actor: ActionValues) -> _Sample:
        if simulated:
            move = partial(by_state, schema, learned)
            return _Sample.of(learned, *roll_out(schema, move, actor, obs.take(cases), rng))
        return _Sample.of(learned, *_logged(schema, actor, obs, past, cases))

    with progress.task("Growing a tree"):
        samples, faced = [sample(seen, learned)], sample(held, learned)
        if lasts:
            samples.append(sample(seen, _grown(schema, learned, samples, leaves, 0)))
        branches = _grown(schema, learned, samples, leaves, _TRIALS * 8 // max(leaves, 8))
        if simulated or not lasts or schema.space.features:
            loss = _advantages(learned, branches, sample(held, branches))
        else:
            loss = np.nan if log is None else _simulated_loss(schema, learned, branches, obs.take(held), log)
    return branches, _fidelity(schema, learned, branches, faced.obs, loss)


def _split(ids: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The positions of the held-out cases, and of the others. All copies of a case go to one side."""
    _, first, copy_of = np.unique(ids, return_index=True, return_inverse=True)
    if len(first) < 2:
        raise InputError(f"Found {len(first)} cases; growing and checking a tree takes at least 2.")
    place = rng.permutation(first.argsort()).argsort()[copy_of]
    return np.split(place.argsort(kind="stable"), [int(np.sum(place < max(1, len(first) // _HELD_OUT)))])


def _logged(
    schema: Schema, actor: ActionValues, obs: Observations, past: Past, firsts: np.ndarray
) -> tuple[Observations, np.ndarray]:
    """The rows of the cases that begin at `firsts`. Within a step, those count more whose earlier actions
    were the actor's: a tempered importance weight, which needs no propensities.
    """
    origin = np.where(past.previous < 0, np.arange(len(obs)), past.previous)
    while (origin != (earlier := origin[origin])).any():
        origin = earlier
    own = np.flatnonzero(np.isin(origin, firsts) & obs.permitted.any(1))
    rows, departs = obs.take(own), np.zeros(len(obs), np.int64)
    departs[own] = actor.choose(rows).actions != past.action[own]
    departures = actions_so_far(replace(past, action=departs), 2)[0][own, 1]
    weight = _DEPARTURE ** departures.clip(max=_MOST_DEPARTURES)
    weight *= np.bincount(rows.step)[rows.step] / np.bincount(rows.step, weight)[rows.step]
    if schema.ongoing:
        return rows, weight / len(rows) / (1 - schema.discount)
    return rows, weight * schema.discount**rows.step / len(firsts)


def _grown(
    schema: Schema, learned: ActionValues, samples: list[_Sample], leaves: int, trials: int
) -> Branches:
    obs, penalised = joined([s.obs for s in samples]), np.concatenate([s.penalised for s in samples])
    weight, is_open = np.concatenate([s.weight for s in samples]), np.isfinite(penalised)
    tree = _single_leaf(schema, learned, obs)
    advantages = np.where(is_open, penalised - penalised.max(1, keepdims=True), 0)
    # Naming an action that is closed to a row gets it another, which the overall ranking predicts.
    overall = weight @ advantages / (weight @ is_open).clip(1e-300)
    fallback = penalised[np.arange(len(obs)), np.where(is_open, overall, -np.inf).argmax(1), None]
    nudge = _NUDGE * np.mean(penalised.max(1, keepdims=True) - fallback) + 1e-9 * np.abs(fallback).mean()
    # But a tree cannot tell what the log supports for one row, so it does give that. It counts as the worst.
    given = obs.permitted & tree.tried(obs)
    worst = penalised.min(1, keepdims=True, where=is_open, initial=np.inf)
    values = np.where(is_open, penalised, np.where(given, worst, fallback) - nudge)
    offered, questions = menus(schema, obs, gains := weight[:, None] * (values - fallback))

    def built(split: Split | None, inside: np.ndarray) -> Fork | Leaf:
        if split is None:
            return Leaf(np.average(values[inside], 0, weight[inside]))
        question: Question = questions[split.question[0]][split.question[1]]
        said = question.answers(obs)
        return Fork(question, built(split.no, inside & ~said), built(split.yes, inside & said))

    return replace(tree, root=built(best_tree(offered, gains, leaves, trials), np.ones(len(obs), bool)))


def _single_leaf(schema: Schema, learned: ActionValues, obs: Observations) -> Branches:
    """A tree with no questions yet, which knows the actions that each state and step has."""
    horizon, n_states, n_actions = schema.space.shape
    in_each_state = replace(obs.take(np.zeros(n_states, np.int64)), state=np.arange(n_states))
    rows, by_step = learned.counts(in_each_state)[0], np.ones((horizon, n_actions), bool)
    if step_axis(schema) is not None:
        could, was = np.zeros((2, horizon, n_actions), bool)
        np.logical_or.at(could, obs.step, obs.permitted & (rows[obs.state] > 0))
        np.logical_or.at(was, obs.step, learned.offered(obs))
        by_step = was | ~could
    return Branches(Leaf(np.zeros(n_actions)), rows, by_step)


def _fidelity(
    schema: Schema, learned: ActionValues, branches: Branches, faced: Observations, loss: float
) -> Fidelity:
    """`faced` are the policy's decisions."""
    actions, labels = branches.choose(faced).actions, schema.space.actions
    agrees, rules = actions == learned.choose(faced).actions, []
    for (leaf, path), (_, inside) in zip(branches.leaves(), branches.sort(faced), strict=True):
        given = [action for action in leaf.ranking if action in actions[inside]] or leaf.ranking[:1]
        share, agreement = float(inside.mean()), float(agrees[inside].sum() / max(inside.sum(), 1))
        otherwise = tuple(labels[action] for action in given[1:])
        rules.append(Rule(conditions(path, schema.space), labels[given[0]], share, agreement, otherwise))
    return Fidelity(tuple(rules), float(agrees.mean()), loss)


def _advantages(learned: ActionValues, branches: Branches, led_to: _Sample) -> float:
    """The policy's advantages on the tree's own rows: the loss, by the performance difference lemma."""
    obs, penalised = led_to.obs, led_to.penalised
    cells = np.arange(len(obs))[:, None], np.column_stack([penalised.argmax(1), branches.choose(obs).actions])
    pairs = learned.values(obs, untried=True)[cells]
    if learned.prices is not None:  # only the penalised values charge for limited actions, now and later
        pairs = np.where(np.isfinite(penalised[cells]).all(1, keepdims=True), penalised[cells], pairs)
    return float(led_to.weight @ (pairs[:, 0] - pairs[:, 1]))


def _simulated_loss(
    schema: Schema, learned: ActionValues, branches: Branches, starts: Observations, log: Episodes
) -> float:
    """The larger of two estimates in a one-step model of the log: by advantages, and by returns.

    Logged rows would not do: a tree's mistakes lead to rows where mistakes cost more, and logged practice
    steers clear of those. Smoothing lessens each estimate where the other holds: fitted action values blur
    small differences, and a one-step model blurs rare failures.
    """
    episodes = sample_of(log)
    history = learned.history_features or History.learn(schema, episodes)
    asked = {question.axis.name for _, path in branches.leaves() for question, _ in path}
    model = ByHistory.fit(schema, episodes, history, asked)
    starts = replace(starts, history=history.features(starts, Past.unknown(len(starts))))
    ours, theirs = (
        roll_out(schema, model.move, actor, starts, np.random.default_rng(0)) for actor in (branches, learned)
    )
    by_returns = model.value(learned, *theirs, learned) - model.value(branches, *ours, learned)
    return max(_advantages(learned, branches, _Sample.of(learned, *ours)), by_returns)
