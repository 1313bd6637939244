"""A small weighted sample of the rows, on which a convex fit takes most of its steps."""

import numpy as np

from tailorplan.learners.tabular.hierarchical.sweep import Data
from tailorplan.learners.tabular.hierarchical.task import Task

_ROWS_AN_INPUT = 3  # of a cell, at least
_SHARE = 12  # of the rows, one in so many


def sketch(task: Task, data: Data, cases: np.ndarray) -> Data | None:
    """A few rows of each cell, weighted to have about the curvature of `cases`; None if that saves little.

    A cell is the rows that read the same slots. Those picked are evenly spaced along its precision, and
    each is a case of its own. With no context, one row has the curvature exactly.
    """
    case, rows = task.design.rows.case, task.by_cell
    rows = rows[task.rows_of(cases)[rows]]
    bounds = np.flatnonzero(np.diff(data.first_slot[rows], prepend=-1, append=-1))
    most = max(_ROWS_AN_INPUT * data.inputs, len(rows) // _SHARE // max(len(bounds), 1))
    counts = np.diff(bounds).clip(max=1 if data.inputs == 1 else most)
    if 2 * counts.sum() >= len(rows):
        return None
    running = np.append(0, data.precision[rows].cumsum(dtype=float))
    weight = (np.diff(running[bounds]) / counts).repeat(counts)
    picked = rows[np.searchsorted(running, weight.cumsum() - weight / 2).clip(1, len(rows)) - 1]
    order = picked.argsort()  # a cell's rows would each wait for the last one's sums
    picked, weight = picked[order], weight[order].astype(np.float32)
    own = {name: getattr(data, name)[picked] for name in ("first_slot", "outcomes", "shift", "seen")}
    return data._replace(x=data.x[case[picked]], starts=np.arange(len(picked) + 1), precision=weight, **own)
