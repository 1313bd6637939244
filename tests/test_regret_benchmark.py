"""The peers learn what they should, and the benchmark's arithmetic is right."""

import numpy as np
import pytest

from benchmarks import regret, toy_text
from benchmarks.problems import PROBLEMS


def test_counts_approach_the_optimum_where_the_context_does_not_matter():
    problem = PROBLEMS["helpdesk"](0)
    (lost,) = regret.regrets("log", "counts", problem, [8000], 0)
    assert lost < 0.03 * (problem.optimal_value - problem.random_value)


@pytest.mark.parametrize("mode", ["log", "online"])
def test_fitted_q_beats_ignoring_the_context(mode):
    problem = PROBLEMS["funnel"](0)
    (lost,) = regret.regrets(mode, "ridge-by-cell", problem, [1000], 0)
    assert lost < 0.5 * (problem.optimal_value - problem.blind_value)


def test_the_table_compares_with_the_best_peer_of_each_row():
    kept = {
        "tailorplan": {"500": [0.1, 0.3], "2000": [0.2]},
        "ridge": {"500": [0.8], "2000": [0.4]},
        "counts": {"500": [1.0], "2000": [0.2]},
        "ucdd": {"500": [0.01]},
    }
    shown = regret.table({"seats": kept}, "online", ["seats"], [500, 2000])
    assert "| seats | 500 | 0.2000 | ridge | 0.8000 | 0.25 |" in shown
    assert "geometric mean 0.50, worst 1.00" in shown


def test_episodes_for_a_regret_are_interpolated_on_log_scales():
    curve = {"100": [0.8], "1600": [0.2]}
    assert [regret.episodes_needed(curve, goal) for goal in (0.9, 0.4, 0.1)] == [
        "under 100",
        "400",
        "over 1,600",
    ]


def test_results_are_kept_between_runs(tmp_path):
    shared = ["log", "funnel", "--budgets", "100", "200", "--results", str(tmp_path / "kept.json")]
    regret.main([*shared, "--run", "counts"])
    regret.main([*shared, "--run", "ridge", "--plot", str(tmp_path / "plot.png")])
    assert set(regret.load(tmp_path / "kept.json")["log"]["funnel"]) == {"counts", "ridge"}
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_exact_values_on_the_dry_cliff():
    """Always going up never ends; the shortest way takes 13 steps."""
    assert toy_text.values(toy_text.cliff(0), 20, np.zeros((20, 48), int)) == [-20, -13]
