"""The schedules against values worked out separately, with 90 digits."""

import math

import pytest
from commands import run
from hypothesis import given, settings
from hypothesis import strategies as st

import tailorplan as tp

TOY = {"layers": [1, 4, 4, 4], "actions": 2, "epsilon": 0.1, "delta": 0.05, "dimension": 5}


@pytest.mark.parametrize(
    ("method", "loss", "n_r", "first", "total"),
    [
        ("kcfd", "absolute", 1998814990, 7995259991, 207876759766),
        ("kcfd", "squared", 1.440746460e17, 5.762985839e17, 1.498376318e19),
        ("ucfd", "absolute", 37415626875, 1525980571210, 39676962209068),
        ("ucfd", "squared", 4.295918483e19, 1.718367393e20, 4.467920458e21),
        ("kcdd", "absolute", 581383318750120, 5.030593580e21, 1.307954331e23),
        ("kcdd", "squared", 8.046831562e19, 6.962762414e26, 1.810318228e28),
        ("ucdd", "absolute", 2.500069849e16, 4.498104181e36, 1.799241672e37),
        ("ucdd", "squared", 2.192332533e22, 5.208872712e50, 2.083549085e51),
    ],
)
def test_all_eight_schedules(method, loss, n_r, first, total):
    plan = tp.budget(method, loss=loss, reach=0.5, **TOY)
    found = plan.rows[0].each.reward_samples, plan.rows[0].each.episodes, plan.episodes
    for value, expected in zip(found, (n_r, first, total), strict=True):
        assert type(value) is int
        assert value == (expected if isinstance(expected, int) else pytest.approx(expected, rel=1e-9))
    assert sum(plan.by_layer) == plan.episodes
    assert plan.oracle_calls == (8 if method == "ucdd" else 26)


def test_transition_samples_and_the_contexts_of_agc():
    assert tp.budget("ucfd", **TOY).rows[0].each.transition_samples == 381495142793
    assert tp.budget("ucdd", **TOY).rows[0].each.transition_samples == pytest.approx(2.315334437e40, rel=1e-9)
    assert tp.budget("kcdd", **TOY).test_contexts == 13 * 278467466
    assert tp.budget("ucdd", **TOY).test_contexts == 13 * 7210612172


def test_a_reach_for_each_state():
    reach = [1] + [0.5] * 12
    assert tp.budget("kcfd", loss="absolute", reach=reach, **TOY).episodes == 199881499776
    assert tp.budget("ucfd", loss="absolute", reach=[1, *[[0.5] * 4] * 3], **TOY).episodes == 38150981637858


def test_each_branch_of_the_accuracy_by_hand():
    plan = tp.budget("kcfd", [1, 3], 2, 0.12, 0.32, 1, "absolute", reach=[1, 0.25, 0.1, 0.004], constant=3)
    accuracies = [0.12 / (6 * 2 * 4 * 2), 0.12 / (6 * 0.25 * 4 * 2), 0.12 / (6 * 0.1 * 4 * 2)]
    sizes = [math.ceil(3 * (math.log(1 / e) + math.log(100)) / e**2) for e in accuracies]
    assert [row.each.reward_samples for row in plan.rows] == [*sizes, 0]
    assert plan.oracle_calls == 6


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.sampled_from(["kcfd", "ucfd", "kcdd", "ucdd"]),
    st.sampled_from(["squared", "absolute"]),
    st.lists(st.integers(1, 9), min_size=1, max_size=5),
    st.floats(1e-60, 0.99),
)
def test_asking_for_more_never_costs_less(method, loss, layers, epsilon):
    def episodes(**changed):
        return tp.budget(method, layers, 2, **{"epsilon": epsilon, "loss": loss} | changed).episodes

    harder = [{"epsilon": epsilon / 2}, {"delta": 0.01}, {"constant": 2}, {"fat_shattering": True}]
    assert all(episodes(**change) >= episodes() > 0 for change in harder)


@pytest.mark.parametrize(
    "bad",
    [
        {"method": "ppo"},
        {"loss": "l2"},
        {"layers": []},
        {"layers": [1, 0]},
        {"actions": 1.5},
        {"epsilon": 0},
        {"delta": 1},
        {"reach": 1.5},
        {"reach": [0.5, 0.5]},
        {"reach": "high"},
        {"constant": math.nan},
    ],
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(tp.InputError, match=f"`{next(iter(bad))}"):
        tp.budget(**{"method": "kcfd"} | TOY | bad)


def test_the_command():
    side_by_side = run("budget --reach 0.5 --rate 1000")
    assert "207,876,759,766" in side_by_side and "2.084e51" in side_by_side and "1,257 years" in side_by_side
    assert "7,995,259,991" in run("budget kcfd --loss absolute --reach 0.5")
    assert "years" in run("budget ucdd --epsilon 1e-70")
    for bad, name in [("sarsa", "`method`"), ("--layers 1,x", "--layers"), ("--rate 0", "`rate`")]:
        assert name in run(f"budget {bad}", code=2)
