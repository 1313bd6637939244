"""How time grows with the input, peak memory on large inputs, and the gain from workers.

    python -m benchmarks.growth                     # every section
    python -m benchmarks.growth rows horizon        # some sections
    python -m benchmarks.growth memory --scale 0.1  # a tenth of the cases and episodes

Calls are timed once compiled. A command's time includes starting Python.
"""

import time
from dataclasses import dataclass, replace
from functools import partial

import gymnasium as gym
import numpy as np
from joblib import cpu_count

import tailorplan as tp
from benchmarks.measuring import command, duration, parser_for, print_table, side_by_side, timed
from tailorplan.environments.built_in.tabular_problems import named, walk
from tailorplan.io.writing import write_columns

ABOUT_TENFOLD = 12
GIGABYTE = 1e9
STEP_SECONDS = 0.01


def drift(width=8, horizon=5):
    """A walk over seven states, which the first features steer. No other benchmark uses it."""

    def law(x, step, s, a):
        push = np.tanh(x[:, 0] * (a - 1) + 0.5 * x[:, 1] * (a == 1))
        return walk(s, 7, {-1: -push, 0: 0.0, 1: push}), np.arange(7) / 6 - 0.1 * a[:, None]

    def population(n, rng):
        return rng.standard_normal((n, width))

    space = tp.Space(7, 3, horizon, start=3)
    return tp.Problem("drift", space, named(irrelevant=width), population, law, 0.3)


def write_cases(path, contexts):
    columns = {f"x{j}": column for j, column in enumerate(contexts.T)}
    write_columns(path, columns | {"episode": np.arange(len(contexts))})


@dataclass(frozen=True)
class Size:
    episodes: int
    cases: int
    width: int = 8
    horizon: int = 5


def works(size, folder):
    """Calls by name: those whose input is episodes, and those whose input is cases."""
    folder.mkdir()
    log_file, cases, saved, out = (folder / name for name in ("log.csv", "cases.csv", "p.tplan", "out.csv"))
    problem = drift(size.width, size.horizon)
    log, x = problem.log(size.episodes), problem.population(size.cases, np.random.default_rng(1))
    policy, reading = tp.fit(log), (log_file, "--context", "x*")
    log.save(log_file)
    policy.save(saved)
    write_cases(cases, x)
    (folder / "made.py").write_text(
        f"from benchmarks.growth import drift\nenv = drift{size.width, size.horizon}"
    )
    learning = "learn", "made:env", "--episodes", size.episodes, "-o", folder / "learned.tplan"
    deciding = partial(command, "decide", saved, cases, "-o", out)
    by_episodes = {
        "read_log": partial(tp.read_log, log_file, context="x*"),
        "fit": partial(tp.fit, log),
        "learn": partial(tp.learn, problem, size.episodes),
        "cross_validate": partial(tp.cross_validate, log, repeats=1),
        "save": partial(policy.save, saved),
        "load": partial(tp.load, saved),
        "tailorplan fit": partial(command, "fit", *reading, "-o", folder / "fitted.tplan"),
        "tailorplan learn": partial(command, *learning, importing=folder),
        "tailorplan evaluate --report": partial(
            command, "evaluate", *reading, "--repeats", 1, "--report", folder / "report.html"
        ),
    }
    by_cases = {
        "act": partial(policy.act, x),
        "explore": partial(policy.explore, x, episode=np.arange(len(x))),
        "tailorplan decide": deciding,
        "tailorplan decide --explore": partial(deciding, "--explore"),
        "tailorplan decide --explain": partial(deciding, "--explain"),
    }
    return by_episodes, by_cases


def compared(pair, change, given):
    """A row for each work, from its calls on the small input and on the large one."""
    for work in pair[0]:
        if not given.only or work in given.only:
            yield grown(work, change, [calls[work] for calls in pair], given.repeats)


def grown(work, change, calls, repeats):
    small, large = side_by_side(calls, repeats)
    met = "yes" if large / small <= ABOUT_TENFOLD else "**no**"
    measured = f"{duration(small)} to {duration(large)}: {large / small:.1f} times"
    return f"`{work}`", change, measured, f"at most {ABOUT_TENFOLD} times", met


def tenfold(field, given):
    """Time every call that depends on a field of `Size`, at its usual value and at ten times that."""
    small = Size(given.count(2000), given.count(10_000))
    large = replace(small, **{field: 10 * getattr(small, field)})
    pair = []
    for name, size in (("small", small), ("large", large)):
        by_episodes, by_cases = works(size, given.folder / name)
        pair.append({"episodes": by_episodes, "cases": by_cases}.get(field, by_episodes | by_cases))
    yield from compared(pair, f"{field} {getattr(small, field):,} to {getattr(large, field):,}", given)


def feature_works(episodes, folder):
    """Calls by name that use measurements, limits, a tree or a wide table, on so many episodes."""
    folder.mkdir()
    wound, plain = tp.problem("wound"), drift()
    table, log, columns = wound.table(episodes), wound.log(episodes), plain.log(episodes).columns()
    policy = tp.fit(wound.log(episodes // 4, seed=1))
    saved, rows, wide_file = (folder / name for name in ("p.tplan", "rows.csv", "wide.csv"))
    policy.save(saved)
    write_columns(rows, table)
    first, by_step = columns["step"] == 0, {}
    wide = {
        name: [f"{name}_{h}" for h in range(plain.space.horizon)] for name in ("state", "action", "reward")
    }
    for name, names in wide.items():
        by_step |= dict(zip(names, columns[name].reshape(episodes, -1).T, strict=True))
    write_columns(wide_file, by_step | {name: columns[name][first] for name in columns if name[0] == "x"})
    deciding = "decide", saved, rows, "-o", folder / "out.csv", "--column", "chosen"
    return {
        "read_log, wide": partial(tp.read_log, wide_file, context="x*", wide=wide),
        "fit, measurements": partial(tp.fit, log),
        "act, measurements": partial(policy.act, table),
        "act, capacity": partial(policy.act, table, capacity={"debride": episodes // 20}),
        "evaluate, measurements": partial(tp.evaluate, policy, log, repeats=1),
        "approximate": partial(policy.approximate, log),
        "tailorplan decide --capacity": partial(
            command, *deciding, "--capacity", f"debride={episodes // 20}"
        ),
    }


def features(given):
    sizes = given.count(2000), 10 * given.count(2000)
    pair = [feature_works(n, given.folder / str(n)) for n in sizes]
    yield from compared(pair, "episodes {:,} to {:,}".format(*sizes), given)


def others(given):
    """The commands that read no table."""
    sizes = given.count(2000), 10 * given.count(2000)
    calls = [partial(command, "demo", "--episodes", n) for n in sizes]
    yield grown("tailorplan demo", "episodes {:,} to {:,}".format(*sizes), calls, given.repeats)
    layers = (",".join(["1"] + ["4"] * horizon) for horizon in (5, 50))
    calls = [partial(command, "budget", "ucdd", "--layers", each, "--actions", 3) for each in layers]
    yield grown("tailorplan budget", "horizon 5 to 50", calls, given.repeats)
    start = "start", "--states", "a,b", "--actions", "c,d", "-o", given.folder / "p.tplan", "--horizon"
    calls = [partial(command, *start, horizon) for horizon in (5, 50)]
    yield grown("tailorplan start", "horizon 5 to 50", calls, given.repeats)


def peak(work, size, measured, gigabytes):
    seconds, used = measured
    met = "yes" if used < gigabytes * GIGABYTE else "**no**"
    return work, size, f"{used / GIGABYTE:.2f} GB, {duration(seconds)}", f"under {gigabytes} GB", met


def memory(given):
    problem, saved = drift(), given.folder / "p.tplan"
    n = given.count(1_000_000)
    problem.log(n).save(log := given.folder / "log.parquet")
    yield peak(
        "`tailorplan fit`", f"{n:,} episodes", command("fit", log, "--context", "x*", "-o", saved), 1.5
    )
    n = given.count(10_000_000)
    for suffix in (".parquet", ".csv"):
        cases, out = given.folder / f"cases{suffix}", given.folder / f"out{suffix}"
        write_cases(cases, problem.population(n, np.random.default_rng(1)).round(4))
        yield peak(
            "`tailorplan decide`", f"{n:,} cases, {suffix}", command("decide", saved, cases, "-o", out), 1
        )


def measurements(given):
    """A tenth of the rows and then all of them, through the command line."""
    wound, log, saved = tp.problem("wound"), given.folder / "log.parquet", given.folder / "p.tplan"
    reading = "--context", ",".join(wound.context), "--measurements", ",".join(wound.measurements)
    for episodes in (given.count(15_200), given.count(152_000)):
        write_columns(log, table := wound.table(episodes))
        size = f"{len(table['step']):,} rows with measurements"
        fitting = command("fit", log, *reading, "--short-episodes", "ended", "-o", saved)
        yield peak("`tailorplan fit`", size, fitting, 2)
        deciding = command(
            "decide", saved, log, "--column", "chosen", "-o", given.folder / "out.parquet", "--overwrite"
        )
        yield peak("`tailorplan decide`", size, deciding, 2)


def long_log(given):
    """Ten million rows with measurements. They are written in parts, so that this process stays small."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    wound, log, n, rows = tp.problem("wound"), given.folder / "log.parquet", given.count(100_000), 0
    with ParquetWriter(log, pa.table(wound.table(20)).schema) as writer:
        for part in range(15):
            table = wound.table(n, part)
            writer.write_table(pa.table(table | {"episode": table["episode"] + part * n}))
            rows += len(table["step"])
    reading = "--context", ",".join(wound.context), "--measurements", ",".join(wound.measurements)
    fitting = command("fit", log, *reading, "--short-episodes", "ended", "-o", given.folder / "p.tplan")
    yield peak("`tailorplan fit`", f"{rows:,} rows with measurements", fitting, 4)


def taxi(given):
    """Dense transitions of Taxi's 500 states and 200 steps would take 2.4 GB for one case."""
    name = max(name for name in gym.registry if name.startswith("Taxi-"))
    saved, cases, n = given.folder / "p.tplan", given.folder / "cases.csv", given.count(500)
    measured = command("learn", name, "--episodes", n, "-o", saved)
    yield peak(f"`tailorplan learn {name}`", f"{n:,} episodes", measured, 1)
    space, n = tp.load(saved)._schema.space, given.count(10_000)
    write_columns(cases, {"state": np.random.default_rng(0).choice(np.flatnonzero(~space.is_terminal), n)})
    measured = command("decide", saved, cases, "-o", given.folder / "out.csv")
    yield peak("`tailorplan decide`", f"{n:,} cases of {name}", measured, 1)


class Slow(gym.Wrapper):
    """Keeps a core busy at each step."""

    def step(self, action):
        end = time.thread_time() + STEP_SECONDS
        while time.thread_time() < end:
            pass
        return super().step(action)


def workers(given):
    """The workers are already started and compiled when they are timed."""
    env, n, count = Slow(drift().gymnasium()), given.count(1000), max(2, cpu_count())
    for n_jobs in (1, count):
        tp.learn(env, 60, n_jobs=n_jobs)
    (alone, one), (shared, many) = (timed(partial(tp.learn, env, n, n_jobs=jobs)) for jobs in (1, count))
    same = np.array_equal(one.log.episodes.reward, many.log.episodes.reward)
    yield (
        f"`learn`, {n:,} episodes at {duration(STEP_SECONDS)} a step",
        f"workers 1 to {count}",
        f"{duration(alone)} to {duration(shared)}: {alone / shared:.2f} times as fast",
        "faster, with the same episodes",
        "yes" if same and shared < alone else "**no**",
    )


SECTIONS = {
    "rows": partial(tenfold, "episodes"),
    "cases": partial(tenfold, "cases"),
    "columns": partial(tenfold, "width"),
    "horizon": partial(tenfold, "horizon"),
} | {
    section.__name__: section for section in (features, others, memory, measurements, long_log, taxi, workers)
}


def main(arguments=None):
    parser = parser_for(__doc__, SECTIONS)
    parser.add_argument("--only", nargs="+", metavar="WORK", help="in the first five sections: fit, act, ...")
    parser.set_defaults(repeats=1)
    print_table(parser, SECTIONS, ("Work", "Input", "Measured", "Target", "Met"), arguments)


if __name__ == "__main__":
    main()
