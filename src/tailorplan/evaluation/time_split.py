"""Split a log by time."""

from dataclasses import replace

import numpy as np

from tailorplan.data.transitions import Transitions
from tailorplan.errors import InputError
from tailorplan.ingest.log import Log


def earlier_and_later(log: Log) -> tuple[Log, Log]:
    """About half of the rows each: an ongoing log's periods, or else whole episodes by when they began."""
    episodes, ongoing = log.episodes, log.schema.ongoing
    moment = Transitions(log.schema, episodes).moment if ongoing else episodes.time[episodes.case]
    moments, counts = np.unique(moment, return_counts=True)
    if len(moments) < 2 + 2 * ongoing:
        raise InputError(
            f"A split by time needs at least 4 periods, found {len(moments)}. Leave `split` out."
            if ongoing
            else "A split by time needs cases that began at different times. Give a `step` column of dates, "
            "or leave `split` out."
        )
    cut = np.clip(
        np.searchsorted(np.cumsum(counts), len(moment) / 2) + 1, 1 + ongoing, len(moments) - 1 - ongoing
    )
    return _of_rows(log, moment < moments[cut]), _of_rows(log, moment >= moments[cut])


def _of_rows(log: Log, kept: np.ndarray) -> Log:
    """The episodes' first or last rows `kept` (m,), as an export of that period alone would give them."""
    whole = log.episodes
    lengths = np.bincount(whole.case[kept], minlength=len(whole))
    part, kept = log.take(lengths > 0), kept[lengths[whole.case] > 0]
    episodes, lengths = part.episodes, lengths[lengths > 0]
    by_row = episodes.by_row(kept)
    by_row["step"] = np.arange(kept.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    cut_short = ~kept[episodes.last]
    censored, final = episodes.censored | cut_short, np.where(cut_short[:, None], np.nan, episodes.final)
    episodes = replace(episodes, lengths=lengths, censored=censored, final=final, **by_row)
    return replace(part, episodes=episodes, outcomes={name: x[kept] for name, x in part.outcomes.items()})
