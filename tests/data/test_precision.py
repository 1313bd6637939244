"""0.3 in single precision is 0.3, wherever it comes from."""

import json
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tailorplan as tp
from tailorplan.data.encoding import Encoder, Feature
from tailorplan.data.labels import Finder
from tailorplan.data.precision import widened
from tailorplan.io.files import Dialect, open_file

TYPED = pd.DataFrame({"a": [0.3, 5.7], "b": [0.1, 2.0]})
SINGLE = TYPED.astype("float32")


def test_every_kind_of_single_becomes_the_decimal_that_numpy_prints():
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 0x7F800000, 20_000).astype(np.uint32).view(np.float32)
    usual = rng.normal(size=20_000) * 10.0 ** rng.integers(-3, 10, 20_000)
    special = [0, np.inf, -np.inf, np.nan, *2.0 ** np.arange(-149, 128)]
    singles = np.concatenate([patterns, usual, special]).astype(np.float32)
    np.testing.assert_array_equal(widened(singles), singles.astype(str).astype(float))
    np.testing.assert_array_equal(widened(np.asfortranarray(SINGLE, ">f4")), TYPED)


@pytest.mark.parametrize(
    "cases",
    [
        SINGLE,
        SINGLE.astype({"b": "Float32"}),
        SINGLE.astype("float32[pyarrow]"),
        SINGLE.astype("category"),
        TYPED.astype({"a": "float32"}),
        TYPED.astype({"a": "float16", "b": "float32"}),
        SINGLE.to_numpy(),
        SINGLE.to_records(index=False),
        TYPED.to_numpy("float16"),
        pl.from_pandas(SINGLE),
        pa.Table.from_pandas(SINGLE),
        {name: list(SINGLE[name].to_numpy()) for name in SINGLE},
        [[np.float32(0.3), 0.1], [np.float32(5.7), 2]],
        {"a": np.float32(0.3), "b": 0.1},
        SINGLE.iloc[0],
    ],
)
def test_cases_in_memory_are_read_as_if_typed(cases):
    found = Encoder(("a", "b"), (Feature("a"), Feature("b"))).encode(cases).features
    np.testing.assert_array_equal(found, TYPED[: len(found)])


@pytest.mark.parametrize("suffix", ["dta", "parquet", None])
def test_a_logs_actions_bins_and_numbers_are_read_as_if_typed(suffix, tmp_path):
    log = source = SINGLE.assign(action=SINGLE.b, reward=SINGLE.a, state=SINGLE.a)
    if suffix:
        (log.to_stata if suffix == "dta" else log.to_parquet)(source := tmp_path / f"log.{suffix}")
    for edges in ([5.7], np.float32([5.7])):
        read = tp.read_log(source, "a", episode=None, bins={"state": edges})
        assert read.schema.space.actions == (0.1, 2.0)
        assert read.schema.space.states == ("state<5.7", "state>=5.7")
        assert read.episodes.reward.tolist() == read.episodes.contexts[:, 0].tolist() == [0.3, 5.7]


def test_files_of_two_precisions_join_as_if_typed(tmp_path):
    SINGLE.to_parquet(tmp_path / "a.parquet")
    TYPED.to_parquet(tmp_path / "b.parquet")
    with open_file(sorted(tmp_path.iterdir()), Dialect(), ["a"]) as table:
        assert table.column("a").numbers().tolist() == [0.3, 5.7] * 2


def test_a_label_finds_the_one_that_was_widened_bit_for_bit():
    old = float(np.float32(0.1))
    assert Finder([old, f"dose={old}", 0.2])([0.1, "0.1", "dose=0.1", 0.10000001]).tolist() == [0, 0, 1, -1]
    assert Finder([old, 0.1])([0.1, old]).tolist() == [1, 0]


@pytest.mark.parametrize("binned", [False, True])
def test_a_policy_that_was_learned_bit_for_bit_decides_as_it_did(binned, tmp_path):
    rng = np.random.default_rng(0)
    level, action = rng.choice(np.float32([0.2, 0.3]), 400), rng.choice(["pill", "rest"], 400)
    log = {"level": level.astype(float), "action": action, "reward": (action == "pill") == (level > 0.25)}
    options = {"context": [], "state": "level", "bins": {"level": 2}} if binned else {"context": "level"}
    policy = tp.fit(tp.read_log(log, episode=None, **options), learner="myopic")
    (policy if binned else policy.approximate(leaves=2)).save(tmp_path / "new.tplan")

    def without_the_field(record):
        return {name: value for name, value in record.items() if name != "as_printed"}

    with zipfile.ZipFile(tmp_path / "new.tplan") as new, zipfile.ZipFile(tmp_path / "old.tplan", "w") as old:
        for name in new.namelist():
            content = new.read(name)
            if name == "policy.json":
                content = json.dumps(json.loads(content, object_hook=without_the_field))
            old.writestr(name, content)
    tp.load(tmp_path / "old.tplan").save(tmp_path / "again.tplan")
    cases = pd.DataFrame({"level": np.float32([0.2, 0.3])})
    for name in ("old.tplan", "again.tplan"):
        for given in (cases, pl.from_pandas(cases), {"level": list(cases.level.to_numpy())}):
            assert tp.load(tmp_path / name).act(given).tolist() == ["rest", "pill"]
