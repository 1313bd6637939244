"""How each episode ends: in a terminal state, at the horizon, or censored."""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.episodes import ENDED, UNKNOWN

_FEWEST_ARRIVALS = 3
_CHANCE = 0.01


@dataclass(frozen=True, eq=False)
class Stops:
    """What a log says about the last rows of n episodes."""

    arrival: np.ndarray  # (n,) the state reached; ENDED for an end marker, UNKNOWN for none
    short: np.ndarray  # (n,) bool: before the horizon
    censored: np.ndarray  # (n,) 1, 0, or NaN where the log does not say


def terminal_states(stops: Stops, acted: np.ndarray, moves: int, short_episodes: str | None) -> np.ndarray:
    """(S,) the states that are never `acted` in, and that an uncensored episode reached before the horizon.

    Where all that is known is that some short episodes are censored, a state is terminal only if its
    arrivals stopped too often to be drop-outs. `moves` counts the rows that another row follows.
    """
    early = stops.short & (stops.arrival >= 0)
    open_ = early & np.isnan(stops.censored)

    def arrivals(chosen: np.ndarray) -> np.ndarray:
        return np.bincount(stops.arrival[chosen], minlength=len(acted))

    terminal = arrivals(early & (stops.censored == 0)) > 0
    unexplained = arrivals(open_)
    if short_episodes == "censored":
        dropped = unexplained[acted].sum()
        rate = (dropped + 1) / (dropped + moves + 2)
        return ~acted & (terminal | ((unexplained >= _FEWEST_ARRIVALS) & (rate**unexplained < _CHANCE)))
    return ~acted & (terminal | (unexplained > 0))


def settle(
    stops: Stops, terminal: np.ndarray, short_episodes: str | None, episode: Column
) -> tuple[np.ndarray, np.ndarray]:
    """Return (n,) what follows each episode's last row, and (n,) whether the episode is censored.

    `episode` holds each episode's label, on its last row.
    """
    over = (stops.arrival >= 0) & terminal[np.maximum(stops.arrival, 0)]
    # An end marker says that an episode ended, unless the same row says that it was censored.
    said = np.where((stops.arrival == ENDED) & np.isnan(stops.censored), 0, stops.censored)
    undecided = stops.short & ~over
    if short_episodes is None and (open_ := undecided & np.isnan(said)).any():
        episode.fail(
            first := int(open_.argmax()),
            f"episode {episode.shown(first)} stops here, before the horizon, and nothing says why "
            f"({open_.sum():,} of {len(open_):,} episodes do). Pass short_episodes='ended' "
            "(--short-episodes ended) if such cases have no future rewards, or short_episodes='censored' if "
            "their future is unknown or they are still going on. For a mix, fill in a `censored` column.",
        )
    censored = undecided & np.where(np.isnan(said), short_episodes == "censored", said == 1)
    next_state = np.where(undecided & ~censored, ENDED, np.where(stops.arrival < 0, UNKNOWN, stops.arrival))
    return next_state, censored
