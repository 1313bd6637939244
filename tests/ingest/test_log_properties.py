"""Seeded property-based tests of reading tables."""

from contextlib import suppress

import numpy as np
from clinic import assert_same_log, clinic
from hypothesis import given, settings
from hypothesis import strategies as st

import tailorplan as tp

seeded = settings(derandomize=True, deadline=None, database=None)
FRAME = clinic(120)
CELLS = st.one_of(
    st.sampled_from([None, "", "NA", "true", "1,5", "007", "2024-01-01", "ill", "drug", -1, 0, 1, 2, 10**40]),
    st.floats(),
    st.booleans(),
    st.text(st.characters(codec="utf-8"), max_size=3),
)


@settings(seeded, max_examples=5)
@given(st.integers(0, 2**16), st.permutations(list(FRAME)))
def test_shuffling_rows_and_columns_changes_no_decision(seed, columns):
    frame = FRAME.assign(reward=np.random.default_rng(seed).random(len(FRAME)))  # every call is close
    logs = [tp.read_log(f, "x_*") for f in (frame, frame.sample(frac=1, random_state=seed)[list(columns)])]
    assert_same_log(*logs)
    np.testing.assert_array_equal(*(tp.fit(log).act(frame) for log in logs))


@settings(seeded, max_examples=5)
@given(
    st.lists(st.text(st.characters(categories=["L", "S"]), min_size=1), min_size=4, max_size=4, unique=True)
)
def test_renaming_labels_changes_no_clear_decision(labels):
    names = dict(zip(["ill", "well", "drug", "wait"], labels, strict=True))
    frame = FRAME.assign(**{name: FRAME[name].map(names) for name in ("state", "action", "next_state")})
    actions = tp.fit(tp.read_log(frame, "x_*")).act(frame)
    assert actions.tolist() == [names["drug" if age > 0 else "wait"] for age in frame.x_age]


@st.composite
def damaged_tables(draw):
    frame = FRAME.head(draw(st.integers(0, 8))).assign(censored=0).astype(object)
    for _ in range(draw(st.integers(0, 3)) if len(frame) else 0):
        row = draw(st.one_of(st.sampled_from(range(len(frame))), st.just(slice(None))))
        frame.loc[row, draw(st.sampled_from(list(frame)))] = draw(CELLS)
    return frame.drop(columns=draw(st.lists(st.sampled_from(list(frame)), max_size=2)))


OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "short_episodes": st.sampled_from(["ended", "censored"]),
        "space": st.just(tp.Space(["ill", "well", "gone"], ["drug", "wait"], 3, ["gone"])),
        "cluster": st.just("x_site"),
    },
) | st.just({"state": ["propensity", "state"], "bins": {"propensity": 2}})


@settings(seeded, max_examples=120)
@given(frame=damaged_tables(), options=OPTIONS, as_file=st.booleans())
def test_any_table_gives_a_policy_or_an_input_error(frame, options, as_file, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    frame.to_csv(path, index=False)
    with suppress(tp.InputError):
        policy = tp.fit(tp.read_log(path if as_file else frame.infer_objects(), "x_*", **options))
        assert set(policy.act(frame)) <= set(policy.actions)
