"""The share of a policy's gain that a small tree keeps, beside a scikit-learn tree fitted to its actions.

The gain is over the best context-free policy; with measurements, over the best fixed list of actions. The
last columns set the tree's own `loss` beside the true one.

python -m benchmarks.trees [PROBLEM ...] [--episodes 2000] [--leaves 8] [--quick]
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

import tailorplan as tp

NAMES = ("tutoring", "maintenance", "irrigation", "collections", "migraine", "wound", "fermenter")


def imitation(policy, leaves):
    """A function of the rows. Categories and states enter as indicators."""
    table, schema = pd.DataFrame(policy.log.columns()), policy._schema
    columns = [*schema.encoder.columns, *schema.measured.columns, "step"] + ["state"] * (
        len(policy.states) > 1
    )
    seen = pd.get_dummies(table[columns].infer_objects())
    fitted = DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=0)
    fitted.fit(seen, schema.space.action_index(policy.act(table)))

    def act(rows):
        x = pd.get_dummies(pd.DataFrame(rows)[columns].infer_objects())
        return schema.space.action_labels[fitted.predict(x.reindex(columns=seen.columns, fill_value=0))]

    return act


def exact_value(problem, act):
    x, space = problem.test_contexts, problem.space
    case, step, state = np.indices(shape := (len(x), *space.shape[:2])).reshape(3, -1)
    rows = {f"x{j}": column for j, column in enumerate(x[case].T)}
    actions = act(rows | {"step": step, "state": space.state_labels[state]})
    return problem.value(space.action_index(actions).reshape(shape))


def best_fixed_value(problem):
    """From the best single action, changed one step at a time."""

    def value(regime):
        return problem.value(lambda rows: np.array(regime)[rows["step"]], cases=500)

    actions, horizon = problem.space.actions, problem.space.horizon
    regime = max(([action] * horizon for action in actions), key=value)
    for step in [*reversed(range(horizon))] * 2:
        regime = max(([*regime[:step], action, *regime[step + 1 :]] for action in actions), key=value)
    return problem.value(lambda rows: np.array(regime)[rows["step"]])


def measure(problem, episodes, leaves):
    """Our tree's share of the gain, scikit-learn's, and our tree's loss: as it says, and in truth."""
    policy = tp.fit(problem.log(episodes))
    tree, copied = policy.approximate(leaves=leaves), imitation(policy, leaves)
    whole, ours = problem.value(policy), problem.value(tree)
    if isinstance(problem, tp.Problem):
        floor, theirs = problem.blind_value, exact_value(problem, copied)
    else:
        floor, theirs = best_fixed_value(problem), problem.value(copied)
    gain = whole - floor if whole > floor else np.nan  # a policy that gains nothing has no share to keep
    return *(np.array([ours, theirs]) - floor) / gain, tree.loss, whole - ours


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="*", default=NAMES)
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--leaves", type=int, default=8)
    parser.add_argument("--quick", action="store_true", help="one problem and a small log")
    given, found = parser.parse_args(), []
    print("| Problem | Our tree keeps | scikit-learn's keeps | `loss` | True loss |\n|---|--:|--:|--:|--:|")
    for name in given.problems[: 1 if given.quick else None]:
        found.append(measure(tp.problem(name), 500 if given.quick else given.episodes, given.leaves))
        print("| {} | {:.0%} | {:.0%} | {:.2f} | {:.2f} |".format(name, *found[-1]), flush=True)
    print("| median | {:.0%} | {:.0%} | | |".format(*np.nanmedian(found, 0)[:2]))


if __name__ == "__main__":
    main()
