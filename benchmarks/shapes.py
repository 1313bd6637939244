"""The CPU time and peak memory of `fit` on small logs of awkward shapes, beside 48,000 rows of `tutoring`.

python -m benchmarks.shapes [states] [steps] [categories] [columns] [--scale 0.1]
"""

import time

import numpy as np

import tailorplan as tp
from benchmarks.measuring import duration, parser_for, print_table, python

MOST_TIMES, MOST_GIGABYTES = 10, 1.5
# Episodes, states, actions, steps, numeric columns, and columns of 180 categories.
SHAPES = {
    "states": (480, 1500, 150, 40, 4, 0),
    "steps": (54, 400, 15, 365, 4, 0),
    "categories": (4000, 6, 4, 5, 0, 12),
    "columns": (4000, 6, 4, 5, 2500, 0),
}


def walking(episodes, n_states, n_actions, horizon, numbers, categories):
    """The log of a walk around a ring. The first column says which actions pay, and which go forward."""
    rng = np.random.default_rng(0)
    contexts = {f"x{j}": rng.standard_normal(episodes, np.float32) for j in range(numbers)}
    contexts |= {
        f"c{j}": np.char.add("k", rng.integers(180, size=episodes).astype(str)) for j in range(categories)
    }
    kind = np.unique(next(iter(contexts.values()), np.zeros(episodes)), return_inverse=True)[1]
    action = rng.integers(n_actions, size=(episodes, horizon))
    suits = (action % 2 == 0) == (kind > np.median(kind))[:, None]
    moves = suits + rng.integers(-2, 2, action.shape)
    state = (rng.integers(n_states, size=(episodes, 1)) + moves.cumsum(1) - moves) % n_states
    reward = state / n_states + 0.3 * suits + 0.3 * rng.standard_normal(action.shape)
    rows = dict(zip(("episode", "step"), np.indices(action.shape), strict=True))
    table = {
        name: cells.ravel()
        for name, cells in (rows | {"state": state, "action": action, "reward": reward}).items()
    }
    return tp.read_log(
        table | {name: cells.repeat(horizon) for name, cells in contexts.items()}, list(contexts)
    )


def cpu_seconds(log):
    start = time.process_time()
    tp.fit(log)
    return time.process_time() - start


def measure(result, *shape):
    """Write the CPU seconds of the usual fit and of this shape's to the file `result`."""
    usual = tp.problem("tutoring").log(8000)
    np.save(result, [min(cpu_seconds(usual) for _ in range(2)), cpu_seconds(walking(*map(int, shape)))])


def section(name):
    def rows(given):
        (episodes, *shape), result = SHAPES[name], given.folder / "seconds.npy"
        code = "import sys; from benchmarks.shapes import measure; measure(*sys.argv[1:])"
        _, peak = python("-c", code, result, given.count(episodes), *shape)
        usual, seconds = np.load(result)
        met = seconds <= MOST_TIMES * usual and peak <= MOST_GIGABYTES * 1e9
        yield (
            name,
            duration(seconds),
            f"{seconds / usual:.1f}",
            f"{peak / 1e9:.2f} GB",
            "yes" if met else "**no**",
        )

    return rows


def main(arguments=None):
    sections = {name: section(name) for name in SHAPES}
    header = "Shape", "CPU time", "Times tutoring's", "Peak memory", "Met"
    print_table(parser_for(__doc__, sections), sections, header, arguments)


if __name__ == "__main__":
    main()
