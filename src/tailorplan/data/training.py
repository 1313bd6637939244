"""What a policy remembers of its training data: hashes, counts and ranges, but no case's values."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.fingerprints import exact_copies, fingerprints_of, hashed_ids
from tailorplan.data.observations import Observations
from tailorplan.data.ranges import Tails
from tailorplan.data.schema import Schema
from tailorplan.data.sketch import Sketch
from tailorplan.data.tags import saveable


@saveable("training")
@dataclass(frozen=True, eq=False)
class Training:
    fingerprints: np.ndarray  # (n,) uint32, sorted: a hash of each episode's id and content together
    low: np.ndarray  # (d,) about the lowest value of each encoded feature
    high: np.ndarray  # (d,)
    mean: np.ndarray  # (d,) of the values clipped to that range
    timed: bool = False  # the rows' times are hashed too, so that later rows of the same cases are new
    # (2, d + k) for the context's features and the measurements: beyond these a value is far outside
    fences: np.ndarray | None = None
    sketch: Sketch | None = None
    usual: np.ndarray | None = None  # (k,) the measurements' rounded means

    @classmethod
    def of(cls, schema: Schema, episodes: Episodes) -> "Training":
        """From at least one episode."""
        episodes = by_label(schema, episodes)
        x, timed = episodes.contexts, schema.ongoing and episodes.when is not None
        context, measured = Tails.of(x, x), Tails.of_rows(episodes, episodes.measurements)
        numbers = is_number(schema)
        low, high = np.where(numbers[: x.shape[1]], context.range(), [[0], [1]])
        fences = np.where(numbers, np.hstack([context.fences(), measured.fences()]), [[0], [1]])
        mean = x.clip(low, high).mean(0)
        sketch, usual = Sketch.of(episodes, timed), measured.means(episodes.measurements)
        return cls(fingerprints_of(episodes, timed), low, high, mean, timed, fences, sketch, usual)

    def shared_with(self, episodes: Episodes) -> int:
        """About how many of these episodes were trained on; 0 if there is no sign that any was."""
        exact = exact_copies(self.fingerprints, episodes, self.timed)
        return exact if self.sketch is None else self.sketch.shared_with(episodes, self.timed, exact)

    def outside(self, schema: Schema, obs: Observations) -> dict[str, np.ndarray]:
        """{column: (m,) bool} the rows whose number lies far outside the range, for columns with any."""
        x = np.hstack([obs.contexts, obs.measurements]) if obs.measurements.size else obs.contexts
        far = (x < self._fences[0]) | (x > self._fences[1])
        found = np.flatnonzero(far.any(0))
        names = feature_columns(schema) if len(found) else []
        return {names[j]: far[:, j] for j in found}

    def check_saved(self, schema: Schema) -> None:
        if self._fences.shape != (2, len(schema.encoder.sources) + schema.measured.width):
            raise ValueError("its ranges do not match its columns")

    @cached_property
    def _fences(self) -> np.ndarray:
        spread = self.high - self.low
        return np.stack([self.low - spread, self.high + spread]) if self.fences is None else self.fences


def by_label(schema: Schema, episodes: Episodes) -> Episodes:
    """To be hashed: with codes for the items that are the same in every catalogue, as positions are not."""
    if not schema.space.has_items:
        return episodes
    codes = hashed_ids(schema.space.action_labels) >> 40  # single precision holds 24 bits
    return replace(episodes, action=codes.astype(np.int64)[episodes.action])


def feature_columns(schema: Schema) -> list[str]:
    """(d + k,) the user's column behind each feature of the context and of the measurements."""
    return [part.columns[j] for part in (schema.encoder, schema.measured) for j in part.sources]


def is_number(schema: Schema) -> np.ndarray:
    """(d + k,) which of those features are plain numbers, and not indicators."""
    context = [meaning is None for _, meaning in schema.encoder.meanings]
    return np.append(np.array(context, bool), schema.measured.kinds == "number")
