"""`tailorplan timeline` beside pandas' `merge_asof` and rolling sums: seconds, peak memory and agreement.

python -m benchmarks.timeline --events 10_000_000
python -m benchmarks.timeline --events 50_000_000 --alone

Each side is a process of its own that reads the same Parquet files and writes one. There is a case for every
50 events. A tenth of the events are offers and the rest are orders, both in order of time.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

UNTIL, YEAR = pd.Timestamp("2025-01-01"), 366 * 86_400_000_000
RECIPE = f"""
cases = "cases.parquet"
source = "orders.parquet"
case = "id"
time = "at"
until = {UNTIL.date()}
action = {{source = "offers.parquet", column = "kind"}}
reward = {{column = "amount", how = "sum", within = "14d"}}
measurements.spent = {{column = "amount", how = "sum", within = "90d"}}
measurements.latest = {{column = "amount", how = "last"}}
measurements.idle = {{how = "since"}}
"""


def write_tables(folder, events):
    rng, cases = np.random.default_rng(0), max(events // 50, 1)

    def table(rows):
        ago = np.sort(rng.integers(-YEAR, 0, rows)).astype("m8[us]")
        return pd.DataFrame({"id": rng.integers(cases, size=rows), "at": UNTIL.to_datetime64() + ago})

    pd.DataFrame({"id": range(cases), "age": rng.integers(18, 90, cases)}).to_parquet(
        folder / "cases.parquet"
    )
    kinds = pd.Categorical.from_codes(rng.integers(3, size=events // 10), ["mail", "call", "coupon"])
    table(len(kinds)).assign(kind=kinds).to_parquet(folder / "offers.parquet")
    amounts = rng.gamma(2, 20, events - len(kinds)).round(2)
    table(len(amounts)).assign(amount=amounts).to_parquet(folder / "orders.parquet")
    (folder / "recipe.toml").write_text(RECIPE)


def with_pandas(folder):
    cases, offers, orders = (
        pd.read_parquet(folder / f"{name}.parquet") for name in ("cases", "offers", "orders")
    )
    offers, orders = (table.sort_values("at", kind="stable", ignore_index=True) for table in (offers, orders))
    before = orders.rename(columns={"amount": "latest"}).assign(then=orders["at"])
    table = pd.merge_asof(offers, before, on="at", by="id", allow_exact_matches=False)
    table["idle"] = (table["at"] - table.pop("then")) / pd.Timedelta("1D")

    rows = offers[["id", "at"]].assign(row=offers.index)
    paid = pd.merge_asof(orders, rows, on="at", by="id", tolerance=pd.Timedelta("14D") - pd.Timedelta("1us"))
    table["reward"] = paid.groupby("row").amount.sum().reindex(table.index, fill_value=0.0)
    table.loc[
        ~table.duplicated("id", keep="last") & (table["at"] + pd.Timedelta("14D") > UNTIL), "reward"
    ] = np.nan

    both = pd.concat([rows.assign(amount=0.0), orders.assign(row=-1)]).sort_values(["id", "at"])
    rolled = both.groupby("id").rolling("90D", on="at", closed="left").amount.sum().fillna(0).to_numpy()
    table["spent"] = pd.Series(rolled[both.row >= 0], both.row[both.row >= 0])

    table = table.merge(cases, on="id").sort_values(["id", "at"])
    table["step"] = table.groupby("id").cumcount()
    table.rename(columns={"id": "episode", "kind": "action"}).to_parquet(
        folder / "pandas.parquet", index=False
    )


def check_agreement(folder):
    ours, theirs = (pd.read_parquet(folder / f"{name}.parquet") for name in ("ours", "pandas"))
    assert (ours.action == theirs.pop("action").astype(str)).all()
    pd.testing.assert_frame_equal(ours[theirs.columns], theirs, check_dtype=False, rtol=1e-9, atol=1e-6)
    return len(ours)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--alone", action="store_true", help="without pandas, for a size that it cannot hold")
    parser.add_argument("--pandas-in", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.pandas_in:
        return with_pandas(given.pandas_in)
    from benchmarks.measuring import command, duration, python  # so that pandas' side imports only pandas

    with TemporaryDirectory() as name:
        folder = Path(name)
        for events in (1000, given.events):  # the first run compiles the kernels
            write_tables(folder, events)
            runs = {"tailorplan": command("timeline", folder / "recipe.toml", "-o", folder / "ours.parquet")}
        if not given.alone:
            runs["pandas"] = python(__file__, "--pandas-in", folder)
        print(f"| {given.events:,} events | Time | Peak memory |\n|---|--:|--:|")
        for side, (seconds, peak) in runs.items():
            print(f"| {side} | {duration(seconds)} | {peak / 1e9:.2f} GB |")
        if not given.alone:
            ratio = runs["pandas"][0] / runs["tailorplan"][0]
            print(f"\nAll {check_agreement(folder):,} rows agree. pandas takes {ratio:.1f} times as long.")


if __name__ == "__main__":
    main()
