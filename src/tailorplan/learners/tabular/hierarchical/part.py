"""The fitted default oracle as a part of a model: plain arrays, and one kernel to predict."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan._runtime.simd import WIDTH
from tailorplan.data.tags import UNSAVED, saveable
from tailorplan.learners.tabular.hierarchical import effect_kernels
from tailorplan.learners.tabular.hierarchical.inputs import KNOTS, Inputs
from tailorplan.learners.tabular.hierarchical.predicting import Network, predict
from tailorplan.planning.mdps import Steps

_NEGLIGIBLE = 1e-4
_FAR = 100


@saveable("pooled-member")
@dataclass(frozen=True, eq=False)
class Member:
    """One family's posterior. Effect b adds `values[i]` times itself to the weights of `slots[i]`."""

    inputs: int
    units: int
    mean: np.ndarray  # (effects, features)
    deviation: np.ndarray  # (effects, features)
    offsets: np.ndarray  # (effects + 1,) into slots and values
    slots: np.ndarray
    values: np.ndarray

    @property
    def inner(self) -> int:
        """The slots before the first block, which hold the weights into the hidden units."""
        return self.mean.shape[1] - self.units if self.units else 0

    def weights(self, places: np.ndarray, phases: int) -> tuple[np.ndarray, np.ndarray]:
        """The inner layers' weights (rows, features), and the slots' (phases or 1, places, features).

        `places` says where each slot of a block goes.
        """
        width, inner, block = self.mean.shape[1], self.inner, places.max() + 1
        stepped = phases if self.slots.max(initial=0) >= inner + len(places) else 0
        moved = np.append(np.arange(inner), inner + block * np.arange(1 + stepped)[:, None] + places)
        weights = np.empty((inner + (1 + stepped) * block, width), np.float32)
        parent = inner + np.tile(np.arange(block), stepped)
        live = effect_kernels.live_vectors(np.ones((1, width), bool))
        nothing = np.zeros(4 * WIDTH, np.float32)
        layout = effect_kernels.Layout(
            np.array([0, len(self.mean)]),
            live,
            self.offsets,
            moved.astype(np.int32)[self.slots],
            self.values,
            parent,
            nothing[:0],
        )
        mean = np.ascontiguousarray(self.mean)
        effect_kernels.expand(layout, mean, mean, nothing, 0, 0.0, weights)
        return weights[:inner], weights[inner + block * (stepped > 0) :].reshape(-1, block, width)


@saveable("pooled")
@dataclass(frozen=True, eq=False)
class HierarchicalPart:
    """A weighted mean of members' scores, which is itself one small network."""

    scaling: Inputs
    members: tuple[Member, ...]
    shares: np.ndarray  # (members,)
    offsets: np.ndarray  # the support's
    outcomes: int
    phases: np.ndarray  # (H,)
    prior: np.ndarray  # (E,) added to the scores
    stand_in: np.ndarray  # (2, E)
    stand_in_share: np.ndarray  # (2, E)
    link: int
    low: float
    span: float
    limits: tuple[float, float]  # of the scores under a linear link: about those of the rewards seen
    warm: Any = field(default=None, metadata=UNSAVED)

    @classmethod
    def from_saved(cls, fields: dict[str, Any], **options: Any) -> "HierarchicalPart":
        """Refuse arrays that would send a kernel out of bounds, and NaN, which the kernels would hide."""
        part = cls(**fields)
        block = part.outcomes + len(part.offsets) - 1
        sound = _rises(part.offsets, len(part.prior)) and len(part.prior) <= part.outcomes
        sound &= part.scaling.knots.shape == part.scaling.levels.shape == (len(part.scaling.column), KNOTS)
        numbers = [part.shares, part.prior, part.stand_in_share, part.scaling.knots, part.scaling.levels]
        for member in part.members:
            effects, width = member.mean.shape
            numbers += member.mean, member.deviation, member.values
            sound &= member.units >= 0 and 0 < member.inputs <= width - 2 * member.units
            sound &= width % WIDTH == 0 and member.deviation.shape == (effects, width)
            sound &= len(member.offsets) == effects + 1 and _rises(member.offsets, len(member.slots))
            slots = member.inner + block * (part.phases[-1] + 2)
            sound &= (
                len(member.values) == len(member.slots)
                and ((member.slots >= 0) & (member.slots < slots)).all()
            )
        if not (sound and all(np.isfinite(array).all() for array in numbers)):
            raise ValueError("its model's arrays do not fit together")
        return part

    def predict(self, contexts: np.ndarray) -> Steps:
        used, network, phases = self._network
        # Single precision would lose small differences between large rewards.
        far = abs(self.low) > _FAR * self.span
        x = self.scaling(contexts)[used]
        out = predict(x, network, self.link, self.low * (not far), self.span, self.limits)
        return Steps(out + np.float64(self.low) if far else out, phases)

    def draw(self, rng: np.random.Generator) -> "HierarchicalPart":
        member = self.members[rng.choice(len(self.members), p=self.shares)]
        mean = member.mean + member.deviation * rng.standard_normal(member.mean.shape, np.float32)
        return replace(self, members=(replace(member, mean=mean),), shares=np.ones(1), warm=None)

    @cached_property
    def _network(self) -> tuple[np.ndarray, Network, np.ndarray]:
        """The inputs that are read, the network, and (H,) each step's phase in it.

        It has the members side by side, less the units that nothing reads, and each distinct phase once.
        """
        n_phases, n_inputs = self.phases[-1] + 1, len(self.scaling)
        units = sum(member.units for member in self.members)
        width = n_inputs + 2 * units
        inner, odd = np.zeros((width, width), np.float32), np.zeros(width, np.float32)
        # The pairs with no edges, of which there may be very many, share a place that nothing reads.
        owning = np.diff(self.offsets) > 0
        places = np.append(np.arange(self.outcomes), self.outcomes + owning.cumsum() * owning)
        table = np.zeros((n_phases, places.max() + 1, width), np.float32)
        first = n_inputs
        for member, share in zip(self.members, self.shares, strict=True):
            layers, slots = member.weights(places, n_phases)
            z = np.arange(member.units)
            theirs = np.r_[: member.inputs, slots.shape[2] - 2 * member.units : slots.shape[2]]
            ours = np.r_[: member.inputs, first + z, first + units + z]
            table[:, : self.outcomes, ours] += share * slots[:, : self.outcomes, theirs]
            table[:, self.outcomes :, ours] += slots[:, self.outcomes :, theirs]
            if member.units:
                inner[np.ix_(ours, ours[: -member.units])] = layers[np.ix_(theirs[: -member.units], theirs)].T
            odd[ours], first = theirs % 2, first + member.units
        last = (np.arange(n_phases) == n_phases - 1).astype(int)
        own, other = table[:, : len(self.prior)], np.take_along_axis(table, self.stand_in[last, :, None], 1)
        weights = own + self.stand_in_share[last, :, None] * (other - own)
        weights[..., 0] += self.prior
        used = np.abs(weights).max((0, 1), initial=0) > _NEGLIGIBLE
        used[0] = True
        for _ in range(2):
            used |= np.abs(inner[used]).max(0) > _NEGLIGIBLE
        x, z, u = (
            np.flatnonzero(used[a:b]) + a
            for a, b in ((0, n_inputs), (n_inputs, width - units), (width - units, width))
        )
        weights, shifts = weights[..., np.r_[x, z, u]], table[0, places[self.outcomes :]][:, u]
        differs = weights[1:] != weights[:-1]
        new, varying = np.r_[True, differs.any((1, 2))], np.flatnonzero(differs.any((0, 1)))
        changes = weights[..., varying][new] - weights[0][:, varying]
        hidden = inner[np.ix_(np.r_[z, u], np.r_[x, z])], odd[np.r_[z, u]], shifts
        network = Network(*map(np.ascontiguousarray, (*hidden, weights[0], varying, changes, self.offsets)))
        return x, network, (new.cumsum() - 1)[self.phases]


def _rises(offsets: np.ndarray, end: int) -> bool:
    return bool(offsets[0] == 0 and offsets[-1] == end and (offsets[1:] >= offsets[:-1]).all())
