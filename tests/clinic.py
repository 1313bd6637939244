"""A small log whose right policy is known, for the tests of tables."""

from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

import tailorplan as tp


def clinic(n=300, seed=0):
    """Two steps. 'drug' pays 1 where x_age is positive and 'wait' where it is not; 'drug' leads to 'well'."""
    rng = np.random.default_rng(seed)
    age = np.repeat(rng.choice([-1.5, -1.25, 1.25, 1.5], n), 2)
    action = rng.choice(["drug", "wait"], 2 * n)
    after = np.where(action == "drug", "well", "ill")
    step = np.tile([0, 1], n)
    return pd.DataFrame(
        {
            "episode": np.repeat(np.arange(n), 2),
            "step": step,
            "state": np.where(step == 0, "ill", np.roll(after, 1)),
            "action": action,
            "reward": ((action == "drug") == (age > 0)).astype(float),
            "next_state": after,
            "propensity": 0.5,
            "x_age": age,
            "x_site": np.repeat(rng.choice(["north", "south"], n), 2),
        }
    )


def table(text):
    """A frame from rows separated by '/' and cells by spaces; '.' is an empty cell."""
    names, *rows = (row.split() for row in text.split("/"))
    cells = [[None if c == "." else int(c) if c.lstrip("-").isdigit() else c for c in row] for row in rows]
    return pd.DataFrame(cells, columns=names)


def assert_same_episodes(a, b):
    for name in {field.name for field in fields(a)} - {"when"}:  # dates and step numbers order rows alike
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name), name)


def assert_same_log(a, b):
    assert a.schema.space == b.schema.space
    assert_same_episodes(a.episodes, b.episodes)


def refusal(call, *arguments, **keywords):
    """The message of the InputError that the call must raise."""
    with pytest.raises(tp.InputError) as caught:
        call(*arguments, **keywords)
    return str(caught.value)
