"""Fit one family: a Gaussian posterior for every effect, by turns with the prior that best explains it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tailorplan._runtime.simd import WIDTH, aligned_zeros
from tailorplan.learners.tabular.hierarchical import effect_kernels
from tailorplan.learners.tabular.hierarchical.descent import descended
from tailorplan.learners.tabular.hierarchical.design import Group
from tailorplan.learners.tabular.hierarchical.effect_kernels import (
    CURVATURES,
    DEVIATIONS,
    MEANS,
    POINT,
    SLOPES,
)
from tailorplan.learners.tabular.hierarchical.noise import reward_precision
from tailorplan.learners.tabular.hierarchical.objective import Jitter, Objective
from tailorplan.learners.tabular.hierarchical.part import Member
from tailorplan.learners.tabular.hierarchical.prior import (
    CONSTANT,
    CONTEXT,
    FIRST_LAYER,
    HIDDEN,
    INNER_VARIANCE,
    SECOND_LAYER,
    Prior,
)
from tailorplan.learners.tabular.hierarchical.subsample import sketch
from tailorplan.learners.tabular.hierarchical.sweep import IDENTITY, NOISE, Data
from tailorplan.learners.tabular.hierarchical.task import Task

_MOST_NUMBERS = 2_000_000  # in one group
_MOST_TO_LAYER = 64  # effects in a group that also reads the hidden units
_WARM_UP = 6  # rounds before the layers' variances may shrink

_STOCHASTIC_STEPS = 16  # a round
_BATCH = 1500  # rows, at least
_MOST_BATCHES = 8
_RATE = 0.15
_JITTER = 0.58  # posterior deviations of noise: all of it prunes too much, and none overfits
_INNER_DAMPING = 30.0  # keeps a unit's weights from fading before any score has learned to read it


@dataclass(frozen=True, eq=False)
class Learned:
    """A family's linear effects and their prior, by group name: what another fit can start from."""

    effects: dict[str, tuple[np.ndarray, np.ndarray]]  # codes (k,), means (k, inputs)
    priors: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]  # on and scale (2,), local (inputs,)
    relevance: np.ndarray  # (inputs,)


class Posterior:
    """With one input the family is context-free, with more it is linear, and with `units` a network."""

    def __init__(
        self, task: Task, inputs: int, units: int, rng: np.random.Generator, start: Learned | None = None
    ) -> None:
        self.groups = groups = _groups(task, inputs, units, start)
        self.objective, self.prior = Objective(task, groups, inputs, units), Prior(groups, inputs, units)
        self.state = aligned_zeros((7, self.objective.bounds[-1], self.objective.width))
        self.task, self.inputs, self.units, self.rng, self.rounds = task, inputs, units, rng, 0
        self._variance = np.zeros(self.prior.live.shape, np.float32)
        self._informed = start is not None
        self._from_context_free = start is not None and len(start.relevance) < inputs
        if start is not None:
            self._start_from(start)

    def fit(self, cases: np.ndarray, rounds: int) -> "Posterior":
        """Go on fitting to these episodes."""
        prior, state = self.prior, self.state
        for left in range(rounds, 0, -1):
            # A network moves little in a round, so its noise and curvature are measured in every other one.
            fresh = not self.units or self.rounds % 2 == 0 or left == rounds
            if fresh and self.task.link == IDENTITY and (self.rounds or self._informed):
                scores = self.objective.score(prior.live, state[MEANS], cases)
                # Variances by cell wait for the context's effects, which would otherwise count as noise.
                spent, detailed = prior.determined[prior.scoring].sum(), self.units > 0 or self.rounds > 3
                self.objective.precision[:] = reward_precision(
                    self.task, scores[:, 0], cases, spent, detailed
                )
            joining = self._joining() if self.rounds == 0 else None
            live = prior.live
            vectors = effect_kernels.live_vectors(live)
            if fresh:
                self.objective.curvature(live, state[MEANS], cases, state[CURVATURES])
            if joining is not None:
                self._set_scales(joining)
            else:
                sums = effect_kernels.evidence(self.objective.bounds, vectors, state, self._variance)
                prior.update(sums, warming_up=self.rounds <= _WARM_UP)
            wanted = prior.variance().astype(np.float32)
            effect_kernels.set_prior(self.objective.bounds, vectors, state, self._variance, wanted)
            self.rounds += 1
            if self.layered:
                self._train(cases, min(1.0, left / 2.5))
            else:
                self._descend(cases)
                if self.units:
                    break
        return self

    @property
    def layered(self) -> bool:
        """Whether any score still reads a hidden unit."""
        return bool(self.prior.on[self.prior.scoring, HIDDEN].any())

    def score(self, cases: np.ndarray) -> np.ndarray:
        return self.objective.score(self.prior.live, self.state[MEANS], cases)

    def learned(self) -> Learned:
        prior, effects, priors = self.prior, {}, {}
        for g in np.flatnonzero(prior.scoring & prior.on[:, :2].any(1)).tolist():
            name = self.groups[g].name
            effects[name] = self.groups[g].codes, self.state[MEANS, self._rows(g), : self.inputs].copy()
            priors[name] = (
                prior.on[g, :2].copy(),
                prior.scale[g, :2].copy(),
                prior.local[g, : self.inputs].copy(),
            )
        return Learned(effects, priors, prior.relevance[: self.inputs].copy())

    def member(self, cases: np.ndarray, inflation: float) -> Member:
        """The posterior as plain arrays, with its deviations multiplied by `inflation`.

        The evidence drops effects that are too small to detect, which does not show that they are 0.
        So the actions' main groups keep a variance at the limit of detection, for draws only.
        """
        prior, objective, state = self.prior, self.objective, self.state
        floored = np.zeros_like(prior.on)
        floored[:, CONSTANT] = [group.plain for group in self.groups]
        floored[:, CONTEXT] = [
            _is_broad(group, self.task) and group.cell == "action" for group in self.groups
        ]
        live = prior.live | floored[:, prior.block]
        objective.curvature(live, state[MEANS], cases, state[CURVATURES])
        variance = prior.variance()
        for g, block in np.argwhere(floored):
            curvature = state[CURVATURES, self._rows(g)][:, prior.block == block].astype(float)
            limit = 1 / (np.sqrt((curvature**2).sum()) + 4)
            variance[g, prior.block == block] = variance[g, prior.block == block].clip(limit)
        kept = np.repeat(live.any(1), prior.size)
        variance = variance[np.repeat(np.arange(len(live)), prior.size)[kept]]
        mean, counts = state[MEANS, kept], np.diff(objective.offsets)
        deviation = np.sqrt(variance / (1 + variance * state[CURVATURES, kept]))
        # Far from 0 on a logit scale, the likelihood is flat on one side only, and a Gaussian is too wide.
        deviation = (inflation * np.minimum(deviation, 0.5 + np.abs(mean) / 4)).astype(np.float32)
        entries = np.repeat(kept, counts)
        offsets, slots = np.append(0, counts[kept].cumsum()), objective.slots[entries] - objective.inner
        return Member(
            self.inputs,
            self.units,
            mean,
            deviation,
            offsets,
            np.where(slots < 0, slots, self.task.design.saved_slots(slots)).astype(np.int32)
            + objective.inner,
            objective.values[entries],
        )

    def _rows(self, group: int) -> slice:
        return slice(*self.objective.bounds[group : group + 2])

    def _start_from(self, start: Learned) -> None:
        prior, inputs = self.prior, len(start.relevance)
        prior.relevance[:inputs] = start.relevance
        for g, group in enumerate(self.groups):
            if group.name in start.effects:
                codes, means = start.effects[group.name]
                _, ours, theirs = np.intersect1d(group.codes, codes, assume_unique=True, return_indices=True)
                self.state[MEANS, self.objective.bounds[g] + ours, :inputs] = means[theirs]
                prior.on[g, :2], prior.scale[g, :2], prior.local[g, :inputs] = start.priors[group.name]
        self.state[POINT] = self.state[MEANS]

    def _joining(self) -> np.ndarray:
        """Switch on the effects that this family adds to its start, and return the linear ones."""
        prior = self.prior
        joining = np.zeros_like(prior.on)
        if self.units:
            self._add_layers()
        else:
            joining[:, CONSTANT], joining[:, CONTEXT] = not self._from_context_free, self.inputs > 1
            joining &= ~prior.on
        prior.on |= joining
        return joining

    def _set_scales(self, joining: np.ndarray) -> None:
        """Start every group as barely detectable, so that those with the strongest signal grow first."""
        curvature, first = self.state[CURVATURES], self.objective.bounds[:-1]
        if joining.any():
            informed, total = (
                self.prior.by_block(np.add.reduceat(a, first)) for a in (curvature > 1e-3, curvature)
            )
            self.prior.scale[joining] = np.minimum(0.3 * (informed + 1e-3) / (total + 1e-3), 0.25)[joining]

    def _add_layers(self) -> None:
        """Each unit starts out reading one or two inputs, since real effects seldom mix many."""
        prior, units, rng = self.prior, self.units, self.rng
        weights = 0.1 * rng.standard_normal((self.inputs + units, 2 * units))
        picked = rng.random((self.inputs, 2 * units)) < 1.5 / (self.inputs - 1)
        weights[: self.inputs] += picked * rng.choice([-1, 1], picked.shape) * 1.6
        weights[0] = 0.5 * rng.standard_normal(2 * units)
        weights[self.inputs :, :units], weights[self.inputs :, units:] = 0, 2 * weights[self.inputs :, units:]
        self.state[[POINT, MEANS], -len(weights) :, -2 * units :] = weights
        for g, group in enumerate(self.groups):
            if group.kind != "score":
                prior.on[g, SECOND_LAYER] = True
                prior.on[g, FIRST_LAYER] = group.kind == "inner" and group.slots[0] < self.inputs
                prior.scale[g] = 3 * INNER_VARIANCE if group.kind == "inner" else 0.1 / np.sqrt(prior.size[g])
            elif _is_broad(group, self.task) or (prior.on[g, CONTEXT] and prior.size[g] <= _MOST_TO_LAYER):
                prior.on[g, HIDDEN] = True
                prior.scale[g, HIDDEN] = 0.01 / np.sqrt(prior.size[g] * self.objective.precision.mean())

    def _descend(self, cases: np.ndarray) -> None:
        """Move the live effects toward the mode, for a loss that is convex."""
        live, state = self.prior.live, self.state.reshape(len(self.state), -1)
        variance = np.repeat(self._variance, self.prior.size, 0).ravel()
        variance = variance[at := np.flatnonzero(variance > 0)]
        shrink, width = 1 / variance.clip(1e-20), variance / (1 + variance * state[CURVATURES].take(at))

        def gradient(rows: np.ndarray | Data, point: np.ndarray) -> np.ndarray:
            state[MEANS][at] = point
            self.objective.slope(live, self.state[MEANS], rows, self.state[SLOPES])
            return state[SLOPES].take(at) + shrink * point

        sample = sketch(self.task, self.objective.view(live).data, cases)
        rough = None if sample is None else partial(gradient, sample)
        point = descended(
            state[MEANS].take(at), partial(gradient, cases), rough, width, self.task.link != IDENTITY
        )
        state[POINT][at] = state[MEANS][at] = point

    def _train(self, cases: np.ndarray, pace: float) -> None:
        """Newton steps on batches, each at a draw near the point. MEANS gets their late average.

        Steps come in pairs with opposite noise, whose first-order effects cancel.
        """
        prior, state, live = self.prior, self.state, self.prior.live
        n_rows = np.diff(self.task.starts)[cases].sum()
        batches = int(min(2 ** int(np.log2(max(n_rows / _BATCH, 1))), _MOST_BATCHES, len(cases)))
        # Random batches, each in the episodes' own order, which keeps a large log's reads in sequence.
        cases = cases[(self.rng.permutation(len(cases)) % batches).astype(np.int8).argsort(kind="stable")]
        overlapping = prior.determined[prior.scoring].clip(0, 3).sum(0).max() / 3
        rate = pace * min(_RATE, 10 * _RATE / (1 + overlapping))
        damping = (_INNER_DAMPING * ~prior.scoring).astype(np.float32)
        layout = self.objective.view(live).layout
        places = self.rng.integers(NOISE // 2, size=_STOCHASTIC_STEPS).tolist()
        for step in range(_STOCHASTIC_STEPS):
            part, odd = step % batches, step % 2
            batch = cases[part * len(cases) // batches : (part + 1) * len(cases) // batches]
            jitter = Jitter(state[DEVIATIONS], places[step - odd], -_JITTER if odd else _JITTER)
            self.objective.slope(live, state[POINT], batch, state[SLOPES], jitter)
            scale, blend = len(cases) / len(batch), 1 / max(step + 1 - _STOCHASTIC_STEPS // 3, 1)
            effect_kernels.newton_step(
                layout.bounds, layout.live, state, self._variance, damping, scale, rate, blend
            )


def _is_broad(group: Group, task: Task) -> bool:
    return group.cell in ("all", "action") and group.move == task.design.broadest_move


def _groups(task: Task, inputs: int, units: int, start: Learned | None) -> list[Group]:
    design, z0 = task.design, inputs + -inputs % WIDTH
    scores = [group for group in design.scores if not group.stepped or len(group.codes) * z0 <= _MOST_NUMBERS]
    if not units or start is None:
        return scores
    scores = [g for g in scores if g.name in start.effects or _is_broad(g, task) or g.plain]
    inner = [Group.of("inner", str(j), "", np.array([j])) for j in (*range(inputs), *range(z0, z0 + units))]
    return scores + design.shifts + inner
