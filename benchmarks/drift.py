"""How often `check` raises an alarm: on fresh logs from the policy's own source, and after a change.

Each section is a built-in problem. --repeats policies are learned from 1,000 episodes each, and each is
checked on logs of 100, 1,000 and 3,000 episodes. The changes are made to the log of 1,000.
"""

from collections import Counter
from functools import partial
from itertools import combinations

import numpy as np

import tailorplan as tp
from benchmarks.measuring import parser_for, print_table

_SIZES = (100, 1_000, 3_000)
_FRESH = 3  # logs of each size for each policy


def changes(policy, table):
    """The two columns that are changed are those whose exchange alters most of the policy's actions."""
    numbers = [f.name for f in policy._schema.encoder.features if f.levels is None and not f.binary]
    numbers += [f.name for f in policy._schema.measured.features if f.levels is None and not f.binary]
    head = {name: cells[:500] for name, cells in table.items()}

    def swapped(columns, pair):
        return columns | {pair[0]: columns[pair[1]], pair[1]: columns[pair[0]]}

    before = policy.act(head)
    pair = max(combinations(numbers, 2), key=lambda pair: np.mean(policy.act(swapped(head, pair)) != before))
    outcome = "cost" if policy._schema.cost else "reward"
    yield "units", table | {pair[0]: 2.2 * table[pair[0]]}
    yield "swapped", swapped(table, pair)
    yield "reversed", table | {outcome: 2 * table[outcome].mean() - table[outcome]}


def alarms(name, given):
    problem, found = tp.problem(name), Counter()
    for repeat in range(given.repeats):
        seeds = iter(range(100 * repeat, 100 * repeat + 100))
        policy = tp.fit(problem.log(given.count(1_000), seed=next(seeds)))
        for size in _SIZES * _FRESH:
            found["fresh"] += tp.check(policy, problem.log(given.count(size), seed=next(seeds))).moved
        for change, table in changes(policy, problem.log(given.count(1_000), seed=next(seeds)).columns()):
            found[change] += tp.check(policy, table).moved
    fresh = f"{found.pop('fresh')} of {given.repeats * _FRESH * len(_SIZES)}"
    yield name, fresh, *(f"{count} of {given.repeats}" for count in found.values())


SECTIONS = {
    name: partial(alarms, name) for name in ("migraine", "tutoring", "wound", "fermenter", "saplings")
}

if __name__ == "__main__":
    header = ["Problem", "False alarms", "Other units", "Swapped columns", "Reversed effects"]
    print_table(parser_for(__doc__, SECTIONS), SECTIONS, header)
