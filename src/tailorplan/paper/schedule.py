"""What the paper prescribes: its constants, sample sizes and episodes. Nothing here runs an episode.

The numbers reach 1e51 on toy problems, so they are worked out in decimals and returned as Python ints.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, localcontext
from functools import cache
from math import ceil
from typing import Any

import numpy as np

from tailorplan.data.space import MAX_ACTIONS, MAX_HORIZON, MAX_STATES
from tailorplan.errors import InputError, number_between, one_of, whole_number

METHODS = ("kcfd", "ucfd", "kcdd", "ucdd")
LOSSES = ("squared", "absolute")
_DIGITS = 90


@dataclass(frozen=True)
class Demand:
    """What one fit needs: a state-action pair's, or in UCDD a layer's."""

    reward_samples: int = 0  # N_R
    transition_samples: int = 0  # N_P
    samples: int = 0  # the visits below which the paper fails
    episodes: int = 0  # T


@dataclass(frozen=True)
class Schedule:
    """One variant's parameters for a problem with `states` decision states in all its layers."""

    method: str
    loss: str
    states: int
    actions: int
    horizon: int
    epsilon: float
    delta: float
    dimension: int
    constant: float = 1.0
    fat_shattering: bool = False
    own_beta: float | None = None  # in place of the paper's, for a run on a budget
    own_gamma: float | None = None

    @property
    def beta(self) -> Decimal:
        """A state that is reached with a smaller probability is left out."""
        if self.own_beta is not None:
            return _exact(self.own_beta)
        scale = {"kcfd": 6, "ucfd": 24 * self.horizon, "kcdd": 8, "ucdd": 20 * self.horizon}[self.method]
        return _exact(self.epsilon) / (scale * self.states)

    @property
    def gamma(self) -> Decimal:
        """The share of good contexts that a state needs; in UCFD, the error allowed in a transition row."""
        if self.own_gamma is not None:
            return _exact(self.own_gamma)
        scale = {"ucfd": 2 * self.horizon, "kcdd": self.horizon, "ucdd": 1}
        return self.beta / scale[self.method] if self.method in scale else Decimal(0)

    @property
    def delta_1(self) -> Decimal:
        """The probability of failure allowed to one fit."""
        pairs, horizon = self.states * self.actions, self.horizon
        shares = {"kcfd": 4 * pairs, "ucfd": 6 * pairs * horizon, "kcdd": 6 * pairs, "ucdd": 8 * horizon}
        return _exact(self.delta) / shares[self.method]

    @property
    def slack(self) -> Decimal:
        """epsilon_2 / gamma: how far short of gamma a state's share of good contexts may fall in AGC."""
        return Decimal(1) / (2 if self.method == "kcdd" else 4)

    @property
    def test_contexts(self) -> int:
        """m = ln(2 / delta_2) / (2 epsilon_2^2): the contexts that AGC draws for a state."""
        if self.method not in ("kcdd", "ucdd"):
            return 0
        with localcontext(prec=_DIGITS):
            delta_2 = _exact(self.delta) / ((6 if self.method == "kcdd" else 8) * self.states)
            return ceil((2 / delta_2).ln() / (2 * (self.slack * self.gamma) ** 2))

    def demand(self, reach: float = 1.0, step: int = 0) -> Demand:
        """For each action of a state with this best reach probability; in UCDD, for a layer."""
        with localcontext(prec=_DIGITS):
            p, beta, gamma, confidence = _exact(reach), self.beta, self.gamma, -self.delta_1.ln()
            if self.method == "ucdd":
                n_r, n_p = (self._size(accuracy, self.delta_1 / 2) for accuracy in self._layer_accuracies())
                needed, probability = 2 * max(n_r, n_p), beta * gamma / (4 * self.states)
            elif self.method == "kcdd":
                n_r, n_p = self._size(self._pair_accuracy(), self.delta_1), 0
                needed, probability = n_r, beta * gamma
            elif reach < float(beta):
                return Demand()
            else:
                n_r, n_p = self._size(self._state_accuracy(reach), self.delta_1), 0
                if self.method == "ucfd":
                    n_p = ceil(2 * (confidence + (self.states + 1) * Decimal(2).ln()) / gamma**2)
                needed, probability = max(n_r, n_p), p - gamma * step
            return Demand(n_r, n_p, needed, ceil(2 * (confidence + needed) / probability))

    def _size(self, accuracy: Decimal, delta: Decimal) -> int:
        """N(e, delta) = C (d ln(1/e) + ln(1/delta)) / e^2; Theorem 29 squares the first logarithm."""
        capacity = self.dimension * (-accuracy.ln()) ** (2 if self.fat_shattering else 1)
        return ceil(_exact(self.constant) * (capacity - delta.ln()) / accuracy**2)

    def _state_accuracy(self, reach: float) -> Decimal:
        """epsilon_star, which jumps by a factor H S at p = 1 / S."""
        unit = _exact(self.epsilon) / ((6 if self.method == "kcfd" else 24) * self.states)
        if reach < float(unit):
            return Decimal(1)
        weight = _exact(reach) if reach <= 1 / self.states else self.horizon
        return (unit / (weight * self.actions)) ** (2 if self.loss == "squared" else 1)

    def _pair_accuracy(self, scale: int = 8) -> Decimal:
        """KCDD's epsilon_1, and with a scale of 20 UCDD's epsilon_R."""
        power = 3 if self.loss == "squared" else 2
        return (_exact(self.epsilon) / (scale * self.horizon)) ** power / (self.states * self.actions)

    def _layer_accuracies(self) -> tuple[Decimal, Decimal]:
        """epsilon_R and epsilon_P."""
        epsilon, s, a, h = _exact(self.epsilon), self.states, self.actions, self.horizon
        if self.loss == "squared":
            return self._pair_accuracy(20), epsilon**3 / (10 * 2**8 * 20**2 * a * s**6 * h**5)
        return self._pair_accuracy(20), epsilon**2 / (10 * 16 * 20 * a * s**4 * h**3)


@dataclass(frozen=True)
class Row:
    """One line of a budget. `state` counts from 0 within its layer, and is None for a whole layer."""

    step: int
    state: int | None
    reach: float | None
    fits: int  # how many times `each` is due: once for each action, or once for a layer
    each: Demand

    @property
    def episodes(self) -> int:
        return self.fits * self.each.episodes


@dataclass(frozen=True)
class Budget:
    """The paper's schedule for one variant, by state or by layer."""

    schedule: Schedule
    rows: tuple[Row, ...]

    @property
    def episodes(self) -> int:
        """In all. Rounds whose context is turned away count; AGC's contexts do not."""
        return sum(row.episodes for row in self.rows)

    @property
    def by_layer(self) -> list[int]:
        """The episodes of each step."""
        totals = [0] * self.schedule.horizon
        for row in self.rows:
            totals[row.step] += row.episodes
        return totals

    @property
    def test_contexts(self) -> int:
        """The contexts that AGC draws besides."""
        return self.schedule.states * self.schedule.test_contexts

    @property
    def oracle_calls(self) -> int:
        per_fit = 2 if self.schedule.method == "ucdd" else 1
        return per_fit * sum(row.fits for row in self.rows if row.episodes)

    def __repr__(self) -> str:
        return f"Budget({self.schedule.method}, {self.schedule.loss} loss: {rounded(self.episodes)} episodes)"


def budget(
    method: str,
    layers: Sequence[int],
    actions: int,
    epsilon: float = 0.1,
    delta: float = 0.05,
    dimension: int = 5,
    loss: str = "squared",
    reach: Any = 1.0,
    constant: float = 1.0,
    fat_shattering: bool = False,
) -> Budget:
    """The episodes that the paper prescribes for accuracy `epsilon` with confidence 1 - `delta`.

    The schedules are those of Levy and Mansour, "Learning Efficiently Function Approximation for
    Contextual MDP".

    Args:
        method: "kcfd", "ucfd", "kcdd" or "ucdd".
        layers: The number of states at each step. The terminal layer is not counted.
        actions: The number of actions.
        epsilon: The regret to allow, for rewards from 0 to 1.
        delta: The probability of failing.
        dimension: The function classes' pseudo-dimension, or with `fat_shattering` their fat-shattering one.
        loss: "squared" or "absolute".
        reach: The best probability of reaching a state: one for all, or one for each state, layer after
            layer. Only KCFD and UCFD depend on it; the others are costed as if AGC accepted every state.
        constant: The factor that the paper's O(...) leaves open in its sample sizes.
        fat_shattering: Use the sample sizes for a fat-shattering dimension.

    Returns:
        The schedule: `episodes` in all as an exact int, `by_layer`, and `rows` for each state or layer.

    Examples:
        >>> import tailorplan as tp
        >>> plan = tp.budget("ucdd", layers=[1, 4, 4, 4], actions=2, reach=0.5)
        >>> f"{plan.episodes:.3e}"
        '2.084e+51'
    """
    widths = _widths(layers)
    if whole_number(actions, "actions", 1) > MAX_ACTIONS:
        raise InputError(f"Found {actions:,} actions; the limit is {MAX_ACTIONS:,}.")
    schedule = Schedule(
        one_of(method, "method", METHODS),
        one_of(loss, "loss", LOSSES),
        sum(widths),
        int(actions),
        len(widths),
        number_between(epsilon, "epsilon", 0, 1),
        number_between(delta, "delta", 0, 1),
        whole_number(dimension, "dimension", 1),
        number_between(constant, "constant", 0, np.inf),
        bool(fat_shattering),
    )
    probabilities, demand = iter(_reaches(reach, schedule.states)), cache(schedule.demand)
    if method == "ucdd":
        return Budget(schedule, tuple(Row(h, None, None, 1, demand()) for h in range(len(widths))))
    rows = (
        Row(h, s, p, schedule.actions, demand(p, h))
        for h, width in enumerate(widths)
        for s, p in zip(range(width), probabilities, strict=False)
    )
    return Budget(schedule, tuple(rows))


def rounded(number: int | Decimal) -> str:
    """In full below a trillion, and else to four digits. Floats would overflow."""
    return f"{round(number):,}" if number < 10**12 else f"{Decimal(number):.3e}".replace("+", "")


def _widths(layers: Any) -> list[int]:
    if not isinstance(layers, list | tuple | np.ndarray) or not 0 < len(layers) <= MAX_HORIZON:
        raise InputError(
            f"`layers` must list the states at each of 1 to {MAX_HORIZON:,} steps, such as [1, 4, 4]; "
            f"found {layers!r:.80}."
        )
    widths = [whole_number(width, f"layers[{h}]", 1) for h, width in enumerate(layers)]
    if max(widths) > MAX_STATES:
        raise InputError(f"`layers` has a step with {max(widths):,} states; the limit is {MAX_STATES:,}.")
    return widths


def _reaches(reach: Any, states: int) -> list[float]:
    try:
        probabilities = np.hstack(reach if isinstance(reach, list | tuple) else [reach]).astype(float).ravel()
    except (TypeError, ValueError):
        probabilities = np.empty(0)
    if len(probabilities) not in (1, states) or not ((probabilities >= 0) & (probabilities <= 1)).all():
        raise InputError(
            f"`reach` must be one probability from 0 to 1, or one for each of the {states} states; "
            f"found {reach!r:.80}."
        )
    return np.broadcast_to(probabilities, states).tolist()


def _exact(number: float) -> Decimal:
    """The decimal that was typed, not its nearest binary fraction."""
    return Decimal(repr(float(number)))
