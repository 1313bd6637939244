"""Small logs for the tests of evaluation, explanations and the report."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.dummy import DummyRegressor

import tailorplan as tp

QUICK = {"oracle": DummyRegressor(), "folds": 2, "repeats": 1}
"""A model that ignores the context: cheap, and wrong, so the weights must do the work."""

TRICKY = [
    '<img src=x onerror="document.title=1">',
    "</style><script>document.title=1</script>",
    "$\\bad{$ 薬",
]
"""Labels that a careless page or plot would not treat as text."""


def edited(log, **arrays):
    return replace(log, episodes=replace(log.episodes, **arrays))


def table(contexts, action, reward, state=0, **by_row):
    """A frame from arrays (n, H), and contexts (n, d)."""
    episode, step = np.indices(action.shape)
    columns = {"episode": episode, "step": step, "state": state, "action": action, "reward": reward, **by_row}
    columns |= {f"x{j}": column[:, None] for j, column in enumerate(contexts.T)}
    return pd.DataFrame(
        {name: np.broadcast_to(cells, action.shape).ravel() for name, cells in columns.items()}
    )


def tricky_log(n=600):
    """Two steps with costs, in which the right action depends on a feature with a tricky name."""
    rng = np.random.default_rng(0)
    x, action = rng.normal(size=(n, 2)), rng.integers(3, size=(n, 2))
    cost = 5 - 2 * (action == 2 * (x[:, :1] > 0)) + rng.normal(0, 0.5, (n, 2))
    frame = table(x, np.array(TRICKY)[action], cost, state=np.array(["<b>new", "seen"]), propensity=1 / 3)
    names = ["<i>$a^$</i>\x07", "x1"]
    return tp.read_log(frame.rename(columns={"x0": names[0]}), context=names, cost="reward")
