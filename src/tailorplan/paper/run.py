"""What the four explorers share: a budget of episodes, thresholds, samples and fits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tailorplan.data.ranges import envelope
from tailorplan.environments.rollout import draw_cases, rollout, uniform
from tailorplan.environments.simulator import Simulator
from tailorplan.errors import InputError
from tailorplan.learners.tabular.model import Model, Part
from tailorplan.paper.approximation import Approximation, Rewards, Transitions
from tailorplan.paper.erm import ERM, Sample, looks_noisy
from tailorplan.paper.reaching import Aim, Routes
from tailorplan.paper.schedule import Schedule
from tailorplan.planning.mdps import Support

_USUAL_EPSILON = 0.1  # whose schedule gives the proportions, where the user names none
_ROUNDS_A_CALL = 50_000
_ROUNDS_AN_EPISODE = 50


@dataclass(frozen=True, eq=False)
class Settings:
    """The checked arguments of `learn`."""

    method: str
    episodes: int
    seed: int
    loss: str
    epsilon: float | None
    delta: float
    n_jobs: int | None
    strict: bool
    beta: float | None
    gamma: float | None
    samples: int | None
    dimension: int | None
    oracles: tuple[Any, Any]  # for transitions and for rewards; None is the default
    known: tuple[Support, Part] | None


class Run:
    """One explorer's state. It begins with a few random episodes, which feed no fit.

    They show what the paper is told: the layers' widths, the terminal states and the open actions.
    """

    def __init__(self, env: Simulator, settings: Settings, advance: Callable[..., None]) -> None:
        self.env, self.settings, self.shape, self._advance = env, settings, env.space.shape, advance
        self.rng = np.random.default_rng(settings.seed)
        self.transitions = ERM(True, settings.oracles[0], settings.loss, settings.seed)
        self.rewards = ERM(False, settings.oracles[1], settings.loss, settings.seed)
        self.reach = np.zeros(self.shape[:2])  # p; in KCDD and UCDD, the share of good contexts
        self.accepted = np.zeros(self.shape[:2], bool)
        self.aimed, self.samples = np.zeros((2, *self.shape), np.int64)
        self.short = np.zeros(self.shape, bool)
        self.noisy: set[str] = set()
        self.empty_rows = 0
        pilots = int(np.clip(settings.episodes // 50, 1, 500))
        advance(len(rollout(env, pilots, uniform, settings.seed, n_jobs=settings.n_jobs)))
        self.cases = draw_cases(env, int(np.clip(settings.episodes // 10, 500, 20_000)), settings.seed)
        self.beta, self.gamma, self.needed = self._thresholds()

    @property
    def left(self) -> int:
        return self.settings.episodes - len(self.env)

    def states(self) -> np.ndarray:
        """(H, S) the layers: the states that are known to occur at each step, and are not terminal."""
        seen = self.env.unmasked.episodes.visits(self.shape).any(2)
        return (seen | (self.reach > 0)) & ~self.env.unmasked.schema.space.is_terminal

    def targets(self) -> np.ndarray:
        """(H, S, A) the open pairs of the accepted states, bar any that has since proved terminal."""
        schema = self.env.unmasked.schema
        return (self.accepted & ~schema.space.is_terminal)[..., None] & schema.allowed

    def paper_schedule(self) -> Schedule:
        """What the paper prescribes for the layers known so far."""
        given, (horizon, _, n_actions) = self.settings, self.shape
        epsilon, dimension = given.epsilon or _USUAL_EPSILON, given.dimension or self.env.width + 1
        states = int(self.states().sum())
        return Schedule(given.method, given.loss, states, n_actions, horizon, epsilon, given.delta, dimension)

    def schedule(self) -> Schedule:
        """The same, with this run's thresholds."""
        return replace(self.paper_schedule(), own_beta=self.beta, own_gamma=self.gamma)

    def model(self, beta: float = 0.0) -> Approximation:
        """What has been learned so far."""
        schema, (horizon, n_states, n_actions) = self.env.unmasked.schema, self.shape
        learned = Transitions.of(self.shape, self.transitions.fits)
        support, transitions = self.settings.known or (learned.support, learned)
        seen = self.env.unmasked.episodes
        bounds = schema.space.reward_range or envelope(seen.reward, seen.case)
        unfitted = np.full((horizon, n_states * n_actions), min(0.0, bounds[0]))
        return Approximation(
            support,
            transitions,
            Rewards(support, horizon, tuple(self.rewards.fits), bounds, unfitted),
            schema.space.is_terminal,
            schema.allowed,
            self.samples.copy(),
            bounds,
            discount=schema.discount,
            accepted=self.accepted.copy(),
            starts=np.isin(np.arange(n_states), self.cases.states),
            beta=beta,
            sinks=self.settings.known is None,
            short=self.short & self.targets(),
        )

    def guide(self, beta: float = 0.0) -> Approximation:
        """The model without its rewards, which finding a route would only spend time on."""
        model = self.model(beta)
        return replace(model, rewards=replace(model.rewards, fits=()))

    def visit(
        self, guide: Routes | Model, step: int, pairs: np.ndarray, least: float = 0, most: Any = np.inf
    ) -> Sample:
        """Play one round for each of `pairs` (see `Aim`), and keep the visits to each round's own target."""
        _, n_states, n_actions = self.shape
        most = np.broadcast_to(most, len(pairs))
        samples = [Sample(self.cases.contexts[:0], pairs[:0], np.empty(0), pairs[:0])]
        for first in range(0, len(pairs), _ROUNDS_A_CALL):
            part = slice(first, first + _ROUNDS_A_CALL)
            state, action = np.divmod(pairs[part], n_actions)
            aim = Aim(guide, step, self.env.next_id, state, action, least, most[part])
            ran = rollout(self.env, len(state), aim, self.settings.seed, n_jobs=self.settings.n_jobs)
            target, pair = pairs[part][ran.ids - aim.first_id], ran.state * n_actions + ran.action
            hit = (ran.step == step) & (pair == target[ran.case])
            samples.append(Sample.of(ran, hit, n_states, n_actions))
            np.add.at(self.aimed[step].reshape(-1), target, 1)
            np.add.at(self.samples[step].reshape(-1), pair[hit], 1)
            self._advance(len(ran), f"step {step}")
        return Sample.join(samples)

    def spend(self, episodes: int, prescribed: int, play: Callable[[int], Sample]) -> Sample:
        """Call `play(rounds)` until about `episodes` have run, since a round that is turned away is free.

        With an `epsilon`, it plays no more than the `prescribed` rounds.
        """
        limit = _ROUNDS_AN_EPISODE * episodes
        limit = limit if self.settings.epsilon is None else min(limit, prescribed)
        samples, begun, played = [play(0)], len(self.env), 0
        while (ran := len(self.env) - begun) < 0.99 * episodes and played < limit and self.left:
            rounds = min((episodes - ran) * (played + 1) // (ran + 1), limit - played, self.left)
            samples.append(play(rounds))
            played += rounds
        return Sample.join(samples)

    def fit_pairs(self, step: int, sample: Sample) -> None:
        """One oracle call for each pair's rewards."""
        counts = self.samples[step]
        self.short[step] = self.targets()[step] & (counts < self.needed)
        if self.settings.strict and self.short[step].any():
            state, action = np.argwhere(self.short[step])[0]
            where = f"state {self.env.space.states[state]!r}, action {self.env.space.actions[action]!r}"
            raise _failure(f"Step {step}, {where}", counts[state, action], self.needed)
        spread = self._spread()
        for group in sample.by_pair():
            self.rewards.fit(step, group, spread, len(group) >= self.needed)

    def fit_layer(self, step: int, sample: Sample) -> None:
        """One oracle call for the layer's rewards, and one for its transitions."""
        targets = self.targets()[step]
        needed = self.settings.samples or self.needed * int(targets.sum())
        self.short[step] = targets & ((self.samples[step] == 0) | (len(sample) < needed))
        if self.settings.strict and len(sample) < needed:
            raise _failure(f"Step {step}", len(sample), needed)
        if len(sample):
            self.rewards.fit(step, sample, self._spread(), len(sample) >= needed)
            before = len(self.transitions.fits)
            self.transitions.fit(step, sample, self._spread(), len(sample) >= needed)
            for fit in self.transitions.fits[before:]:
                first = np.unique(fit.pair, return_index=True)[1]
                best = np.maximum.reduceat(fit.predict(self.cases.contexts[:100]), first)
                self.empty_rows += int((best <= 0).any(1).sum())

    def note_noise(self) -> None:
        """Look for noise in the labels that absolute loss was used on. Every logged move counts here."""
        episodes, (horizon, n_states, n_actions) = self.env.unmasked.episodes, self.shape
        steps = {"rewards": horizon, "transitions": horizon - 1 if self.settings.method == "ucdd" else 0}
        for labels, count in steps.items():
            layers = (Sample.of(episodes, episodes.step == h, n_states, n_actions) for h in range(count))
            if any(looks_noisy(layer, labels == "transitions") for layer in layers):
                self.noisy.add(labels)

    def _spread(self) -> float:
        return float(self.env.unmasked.episodes.reward.std()) or 1.0

    def _thresholds(self) -> tuple[float, float | None, int]:
        """beta, gamma and a pair's samples: the user's, or ones that suit the budget."""
        given, paper, layers = self.settings, self.paper_schedule(), self.states()
        usual = max(10, 2 * (self.env.width + 1))
        needed = given.samples or usual
        # A state this rare just gets its samples from an even share of the budget.
        affordable = usual * paper.states * paper.actions / given.episodes
        ceiling = min(0.02, 0.25 / max(layers.sum(1).max(), len(np.unique(self.cases.states))))
        rare = float(min(max(affordable, float(paper.beta)), ceiling))
        if given.method == "kcfd":
            return given.beta or rare, None, needed
        if given.method != "ucfd":
            # KCDD draws up to p / beta contexts an episode, so its beta cannot be as small.
            beta = given.beta or (2.5 * ceiling if given.method == "kcdd" else rare)
            return beta, given.gamma or rare, needed
        steps = 2 * paper.horizon
        beta = given.beta or max(rare, steps * (given.gamma or 0))
        if given.gamma and not given.samples:
            counted = replace(paper, own_beta=beta, own_gamma=given.gamma).demand()
            needed = max(needed, counted.transition_samples)
        return beta, given.gamma or min(float(paper.gamma), beta / steps), needed


def _failure(where: str, found: int, needed: int) -> InputError:
    return InputError(
        f"{where}: too few samples ({found:,} of the {needed:,} needed), and `strict` is set. Give more "
        "`episodes`, lower `samples`, raise `beta` to leave out rare states, or drop `strict` for a "
        "flagged policy."
    )
