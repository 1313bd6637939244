"""A case's rows so far as features: the one path for fitting, simulating, deciding and evaluating.

A row's features follow from those of the row before, that row's action and reward, and its own measurements.
So nothing later can reach them, and a simulation can carry them forward one step at a time.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tailorplan._runtime.compiling import kernel
from tailorplan.data.action_features import distinct_rows
from tailorplan.data.encoding import FEWEST_CASES
from tailorplan.data.episodes import Episodes
from tailorplan.data.observations import Observations, Past
from tailorplan.data.ranges import Tails
from tailorplan.data.scaling import Scaling
from tailorplan.data.schema import Schema
from tailorplan.data.tags import saveable

NOW, LAG, CHANGE, RECENT, MEAN, FIRST, WAIT, SEEN = range(8)
"""What is kept of a series: its latest value, the one before, their difference, an average that halves each
step back, the mean, the first value, the steps since it was last seen, and how often it was."""
LAST, LATELY, COUNT, SINCE = range(4)
"""What is kept of each action: whether it was the last, a fading count, the count, and the steps since."""
MOST_NAMED_STATES = 32
MOST_GRADES = 7
"""A number with no more values than this is a grade, whose effect need not rise or fall along its scale."""

_SERIES_RELEVANCE = np.array([3, 0.5, 0.3, 1.2, 0.6, 0.4, 0.5, 0.05])
_ACTION_RELEVANCE = np.array([1.2, 1.0, 0.5, 0.2])
_MOST_EMBEDDED = 8
_FADING = 0.6
_LONGEST_WAIT = 12


@saveable("history")
@dataclass(frozen=True, eq=False)
class History:
    """Features are, in turn: what is fixed, the step, whether it is the last, series, actions and grades.

    The series are the scaled measurements, the state's indicators and place, and last the previous reward.
    """

    contexts: Scaling
    bent: np.ndarray  # the context features that have a long tail, and so enter a second time,
    straightened: Scaling  # like this
    eligibility: np.ndarray  # the actions that some cases may never get
    measurements: Scaling
    rewards: Scaling
    kept: np.ndarray  # (series, 8) bool: which summaries each series has
    shares: np.ndarray  # (A,) how often each action was taken, which stands in for an unknown past
    n_states: int
    horizon: int
    ongoing: bool
    remembers: bool = True  # False where the present tells all, or a simulator's rows come one at a time
    # (g, 2) the inner values of grades, which each get an indicator: the series, and the scaled value
    grades: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    # (A, p) a few of the actions' features from 0 to 1, which then stand in for their indicators
    embedding: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    spans: np.ndarray = field(default_factory=lambda: np.empty((2, 0)))  # the ends of those features' ranges

    @classmethod
    def learn(cls, schema: Schema, episodes: Episodes, remembers: bool = True) -> "History":
        """Scales from the log's rows."""
        horizon, n_states, n_actions = schema.space.shape
        remembers = remembers and schema.observation is None
        contexts, measured, reward = episodes.contexts, episodes.measurements, episodes.reward[:, None]
        bent = np.flatnonzero(Scaling.learn(contexts, tails := Tails.of(contexts, contexts)).knee)
        named = _state_series(np.zeros(0, np.int64), n_states).shape[1]
        numbers = np.r_[schema.measured.kinds != "category", np.arange(named) == named - 1, True]
        gappy = np.r_[np.isnan(episodes.measurements).any(0), np.zeros(named + 1, bool)]
        kept = np.isin(np.arange(8), (NOW, LAG, MEAN)) | numbers[:, None]
        kept[:, [WAIT, SEEN]] = gappy[:, None]
        kept[-1, [LAG, CHANGE]] = False
        kept[:, 1:] &= horizon > 1 and remembers
        history = cls(
            Scaling.learn(contexts, tails, bend=False),
            bent,
            Scaling.learn(contexts[:, bent], Tails.of(contexts[:, bent], contexts[:, bent])),
            np.flatnonzero(~distinct_rows(episodes.eligible).all(0)),
            scaling := Scaling.learn(measured, Tails.of_rows(episodes, measured)),
            Scaling.learn(reward, Tails.of_rows(episodes, reward), bend=False),
            kept,
            np.bincount(episodes.action, minlength=n_actions) / max(len(episodes.action), 1),
            n_states,
            horizon,
            schema.ongoing,
            remembers,
            _grades(scaling(measured), episodes.case),
        )
        if schema.space.features is None:
            return history
        values = schema.space.features.values
        history = replace(history, spans=np.quantile(values[:, :_MOST_EMBEDDED], (0, 1), 0)).embedding_of(
            values
        )
        return replace(history, shares=history.shares @ history.embedding)

    def embedding_of(self, features: np.ndarray) -> "History":
        """For actions with these features (A, g)."""
        low, high = self.spans
        return replace(
            self, embedding=((features[:, : len(low)] - low) / (high - low).clip(1e-300)).clip(0, 1)
        )

    @property
    def n_actions(self) -> int:
        return len(self.shares)

    @property
    def fixed(self) -> int:
        """How many features are fixed in a case. The step comes next."""
        return len(self.contexts.knee) + len(self.bent) + len(self.eligibility)

    @cached_property
    def series(self) -> np.ndarray:
        """(series, 8) the position of each summary among the features; -1 for one that is not kept."""
        return np.where(self.kept, self.fixed + 1 + np.cumsum(self.kept).reshape(self.kept.shape), -1)

    @cached_property
    def actions(self) -> np.ndarray:
        """(A, 4) likewise."""
        return self.series.max() + 1 + np.arange(4 * self.n_actions).reshape(-1, 4)

    @property
    def width(self) -> int:
        return int(self.actions[-1, -1]) + 1 + len(self.grades)

    def of_series(self, series: range) -> np.ndarray:
        """The features that come from these series."""
        places = self.series[series]
        return np.append(places[places >= 0], self._graded[np.isin(self.grades[:, 0], series)])

    @cached_property
    def _graded(self) -> np.ndarray:
        return np.arange(self.width - len(self.grades), self.width)

    @cached_property
    def relevance(self) -> np.ndarray:
        """(f,) how likely each feature is to matter, before any data is seen."""
        relevance = np.full(self.width, 2.0)
        relevance[self.series[self.kept]] = np.broadcast_to(_SERIES_RELEVANCE, self.kept.shape)[self.kept]
        relevance[self.series[-1, self.kept[-1]]] /= 4
        relevance[self.actions] = _ACTION_RELEVANCE * min(1, 2 / self.n_actions)
        return relevance * (self.present | self.remembers)

    @cached_property
    def present(self) -> np.ndarray:
        """(f,) bool: the features that a row has without its past."""
        return np.isin(np.arange(self.width), np.r_[: self.fixed + 2, self.series[:-1, NOW], self._graded])

    def features(self, obs: Observations, past: Past) -> np.ndarray:
        """(m, f) finite float32, of order 1. A row whose past is not given gets a typical one."""
        out = np.empty((len(obs), self.width), np.float32)
        fixed = [self.contexts(obs.contexts), self.straightened(obs.contexts[:, self.bent])]
        out[:, : self.fixed] = np.hstack([*fixed, obs.eligible[:, self.eligibility]])
        action = np.append(past.action, -1)[past.previous]
        reward = np.append(past.reward, np.nan)[past.previous]
        values = self._values(self.measurements(obs.measurements), obs.state, self.rewards(reward[:, None]))
        ordered = (past.previous < np.arange(len(obs))).all()
        order = np.arange(len(obs)) if ordered else np.argsort(obs.step, kind="stable")
        return self._extended(out, past.previous, order, obs.step, action, values, out)

    def advanced(
        self,
        before: np.ndarray,
        previous: np.ndarray,
        step: np.ndarray,
        action: np.ndarray,
        state: np.ndarray,
        scaled: np.ndarray,
    ) -> np.ndarray:
        """(m, f) the features of rows at `step` that follow `before[previous]` after `action`.

        scaled (m, k + 1): their measurements, and the reward just paid, on our scales.
        """
        out = np.empty((len(step), self.width), np.float32)
        values = self._values(scaled[:, :-1], state, scaled[:, -1:])
        return self._extended(before, previous, np.arange(len(step)), step, action, values, out)

    def counts(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(m, A) how often each row's case has had each action, and (m,) its last one, or -1."""
        last = features[:, self.actions[:, LAST]]
        counts = np.round(features[:, self.actions[:, COUNT]] * np.sqrt(self.horizon))
        return counts, np.where(last.any(1), last.argmax(1), -1)

    def check_saved(self, schema: Schema) -> None:
        series = schema.measured.width + _state_series(np.zeros(0, np.int64), self.n_states).shape[1] + 1
        if self.kept.shape != (series, 8) or self.kept.dtype != bool or not self.kept[:, NOW].all():
            raise ValueError("its history does not match its measurements")

    def _values(self, measured: np.ndarray, state: np.ndarray, reward: np.ndarray) -> np.ndarray:
        return np.hstack([measured, _state_series(state, self.n_states), reward], dtype=np.float32)

    def _extended(
        self,
        before: np.ndarray,
        previous: np.ndarray,
        order: np.ndarray,
        step: np.ndarray,
        action: np.ndarray,
        values: np.ndarray,
        out: np.ndarray,
    ) -> np.ndarray:
        step = np.minimum(step, self.horizon - 1)
        _extend(
            before,
            previous,
            order,
            step,
            action,
            values,
            self.series,
            self.actions,
            self.shares,
            self.embedding,
            self.fixed,
            self.horizon**-0.5,
            out,
        )
        out[:, self.fixed] = 3 * (step + 0.5) / self.horizon - 1.5
        out[:, self.fixed + 1] = (step == self.horizon - 1) & (not self.ongoing)
        if len(self.grades):
            now = out[:, self.series[self.grades[:, 0].astype(int), NOW]]
            out[:, self._graded] = np.abs(now - self.grades[:, 1]) < 1e-3
        return out


def _grades(scaled: np.ndarray, case: np.ndarray) -> np.ndarray:
    """A value counts only if several cases have it."""
    found = []
    for j, column in enumerate(scaled.T):
        if len(np.unique(column[:200])) <= MOST_GRADES + 1:
            values = np.unique(column[~np.isnan(column)])
            inner = values[1:-1] if len(values) <= MOST_GRADES else ()
            found += [(j, value) for value in inner if len(np.unique(case[column == value])) >= FEWEST_CASES]
    return np.array(found, float).reshape(-1, 2)


def _state_series(state: np.ndarray, n_states: int) -> np.ndarray:
    """(m, any) an indicator for each state, unless there are many, and then its place in their order."""
    if n_states <= 2:
        return state[:, None][:, : n_states - 1]
    named = state[:, None] == np.arange(n_states if n_states <= MOST_NAMED_STATES else 0)
    return np.column_stack([named, 4 * state / (n_states - 1) - 2])


@kernel
def _extend(
    before: np.ndarray,
    previous: np.ndarray,
    order: np.ndarray,
    step: np.ndarray,
    action: np.ndarray,
    values: np.ndarray,
    series: np.ndarray,
    actions: np.ndarray,
    shares: np.ndarray,
    embedding: np.ndarray,
    fixed: int,
    unit: float,
    out: np.ndarray,
) -> None:
    kept = np.zeros(8, np.float32)
    for row in order:
        source, steps = previous[row], step[row]
        for j in range(fixed * (source >= 0)):
            out[row, j] = before[source, j]
        for c in range(len(series)):
            value = values[row, c]
            earlier = steps - (c == len(series) - 1)  # the rows that could have had a value
            for k in range(8):
                kept[k] = before[source, series[c, k]] if source >= 0 and series[c, k] >= 0 else 0
            seen = 0.0 if source < 0 else earlier * (kept[SEEN] if series[c, SEEN] >= 0 else 1.0)
            kept[LAG] = kept[NOW]
            if np.isnan(value):
                kept[WAIT] = min(kept[WAIT] + 1, _LONGEST_WAIT)
            elif seen < 0.5:
                kept[NOW] = kept[LAG] = kept[RECENT] = kept[MEAN] = kept[FIRST] = value
                kept[WAIT], seen = 0, (1 if source >= 0 else earlier + 1)
            else:
                kept[NOW], kept[WAIT], seen = value, 0, seen + 1
                kept[RECENT] += (value - kept[RECENT]) / 2
                kept[MEAN] += (value - kept[MEAN]) / seen
            kept[CHANGE], kept[SEEN] = kept[NOW] - kept[LAG], seen / max(earlier + 1, 1)
            for k in range(8):
                if series[c, k] >= 0:
                    out[row, series[c, k]] = kept[k]
        for a in range(len(actions)):
            if action[row] < 0:
                taken = np.float32(shares[a] * (steps > 0))
            else:
                taken = np.float32(embedding[action[row], a] if len(embedding) else action[row] == a)
            j = actions[a, 0]
            if source >= 0:
                for k in range(4):
                    kept[k] = before[source, j + k]
            else:
                kept[LATELY] = taken * (1 - _FADING ** max(steps - 1, 0)) / (1 - _FADING)
                kept[COUNT], kept[SINCE] = taken * max(steps - 1, 0) * unit, (1 - taken) ** max(steps - 1, 0)
            out[row, j + LAST] = taken
            out[row, j + LATELY] = _FADING * kept[LATELY] + taken
            out[row, j + COUNT] = kept[COUNT] + taken * unit
            out[row, j + SINCE] = (1 - taken) * min(kept[SINCE] + 1 / _LONGEST_WAIT, 1)
