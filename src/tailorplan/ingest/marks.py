"""The true/false columns that say which episodes ended, and which were lost to follow-up."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from tailorplan.data.column import Column
from tailorplan.errors import InputError
from tailorplan.ingest.missing_rewards import up_to_first
from tailorplan.ingest.row_order import Order

_HAPPENED = {"dead": 1, "died": 1, "death": 1, "deceased": 1, "event": 1, "alive": 0, "censored": 0}
_CENSORED = {"censored": 1, "uncensored": 0, "not censored": 0, "observed": 0}


def happened(column: Column) -> np.ndarray:
    """(m,) 1, 0 or NaN, for the mark of an end or of an event."""
    return _truths(column, _HAPPENED)


def ended_marks(
    column: Column, order: Order, acts: np.ndarray, rewards: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(n,) the episodes that ended, and `acts` (m,) without the unpaid rows that follow an end.

    The mark may be on the row after which the case has no future, from there on, or on all its rows.
    """
    marks = happened(column)
    marked = marks == 1
    count = order.count(marked)
    if ((count == 0) | (count == order.lengths)).all():
        return count > 0, acts
    after = acts & ~up_to_first(order, marked)
    if (goes_on := after & ((np.nan_to_num(rewards) != 0) | (marks == 0))).any():
        column.fail(
            row := int(goes_on.argmax()),
            f"episode {order.ids[order.case[row]]} goes on here, though an earlier row says that it ended. "
            "Correct the mark, or give a case that comes back a new episode label.",
        )
    return count > 0, acts & ~after


def censoring_by_row(column: Column, observed: bool, reasons: bool) -> np.ndarray:
    """(m,) 1 where follow-up stopped, 0, or NaN. The flags are those of `censored_marks`."""
    if observed:
        return 1 - _truths(column, {word: 1 - mark for word, mark in _CENSORED.items()})
    if reasons:
        with suppress(InputError):  # words are read below
            values = column.numbers(truths=False)
            column = Column(np.where(values % 1 == 0, values.clip(max=1), values), None, column.place)
    return _truths(column, _CENSORED)


def censored_marks(
    column: Column,
    order: Order,
    acts: np.ndarray,
    rewards: np.ndarray,
    observed: bool,
    sure: bool,
    reasons: bool,
    intervals: bool,
) -> tuple[np.ndarray, bool]:
    """(n,) 1, 0, or NaN where the log does not say; and whether the column has 1 for a case still followed.

    The mark may be on the last row, or on all. observed: the user said that 1 means still followed.
    sure: the user said that short episodes without the mark have ended.
    reasons: a whole number above 1 is a reason for censoring, as in CDISC's CNSR.
    intervals: the rows have a start and a stop.
    """
    marks, lengths = censoring_by_row(column, observed, reasons), order.count(acts)
    marks = 1 - marks if observed else marks
    last = order.last_of(acts)
    goes_on = order.step < lengths[order.case] - 1
    said, awaited = order.latest(marks), np.isnan(rewards[last])
    if not observed and not reasons and (marks[goes_on] == 1).all() and (said == 0).any():
        # Every row that another follows is marked 1, which cannot mean that follow-up stopped there.
        paid_if_marked = awaited.any() and (awaited == (said == 0)).all()
        observed = paid_if_marked or bool(((said == 0) & (lengths > 1)).any())
    full = lengths == lengths.max()
    on_all = order.count(acts & (marks == 1)) == lengths
    if (
        not (observed or sure)
        and lengths.max() > 1
        and on_all[full].mean() > 0.5
        and (said[~full] == 0).any()
    ):
        column.fail(
            -1,
            "episodes that reach the horizon have 1 on every row, and shorter ones have 0. If 1 means that "
            "the case was still followed, name this column in `observed` (--observed) in place of "
            "`censored`. If 1 does mean censored, and the shorter ones with 0 have ended, pass "
            "short_episodes='ended' (--short-episodes ended).",
        )
    if observed:
        marks, said = 1 - marks, 1 - said
    # In a row with a start and a stop, the mark only says that its own interval had no event.
    if (early := goes_on & (marks == 1) & (marks[last] != 1)[order.case] & (not intervals)).any():
        column.fail(
            early.argmax(),
            f"episode {order.ids[order.case[early.argmax()]]} is marked as censored here, but has later "
            "rows. Mark only its last row, or clear this mark.",
        )
    return np.where(marks[last] == 1, 1, said), observed


def _truths(column: Column, words: dict[str, int]) -> np.ndarray:
    """As `Column.truths`, with these words too."""
    if column.codes is not None:
        values = [words.get(str(value).casefold(), value) for value in column.values]
        column = replace(column, values=np.array(values, object))
    return column.truths()
