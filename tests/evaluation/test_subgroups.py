"""A report names no level that could be traced to a few cases."""

import numpy as np
import pandas as pd

import tailorplan as tp
from tailorplan.evaluation.analyses.subgroups import levels
from tailorplan.evaluation.results import estimand_of
from tailorplan.report.choices import Choices


def test_a_category_with_one_member_is_named_nowhere():
    rng, case = np.random.default_rng(0), np.arange(1200) // 6
    job = np.where(case == 7, "astronaut", np.array(["clerk", "nurse"])[case % 2])
    rows = pd.DataFrame({"episode": case, "job": job, "grade": np.where(case == 9, 4321, case % 3)})
    rows = rows.assign(action=rng.integers(2, size=1200), reward=rng.normal(size=1200))
    estimate = tp.evaluate([1] * 6, tp.read_log(rows, ["job", "grade"]), folds=2, repeats=1)
    assert list(estimate.by("job")) == ["clerk", "nurse", "others"]
    assert list(estimate.by("grade")) == [0, 1, 2, "others"]
    assert list(estimate.projection("job")) == ["intercept", "job=nurse", "job=others"]
    bars = {name: labels for _, name, labels, _ in Choices(estimand_of(estimate)).columns}
    assert bars == {"job": ["clerk", "nurse", "others"], "grade": ["0", "1", "2", "others"]}
    assert "astronaut" not in estimate.to_text("job") + estimate.to_json()


def test_the_pool_is_apart_from_a_level_of_its_name_and_from_gaps():
    labels, codes = levels(np.array(["others"] * 5 + ["x", "y", None], object))
    assert (labels, codes.tolist()) == (["others", "rare others", "missing"], [0] * 5 + [1, 1, 2])
