"""Exact regret on other people's problems, beside plain and shrunk counts.

    python -m benchmarks.public                      # from logs; the held-out problems are reported apart
    python -m benchmarks.public blackjack --named    # states and actions as words, in no order
    python -m benchmarks.public lake --online        # `learn`, beside optimistic counts

A log follows the problem's own behaviour, or else the best policy a third of the time (--skill) and
otherwise a uniform one.
Cost is CPU time for each row, over that of a fit to 8,000 episodes of `tutoring`.
"""

import argparse
import time

import numpy as np
from scipy.sparse import csr_array

import tailorplan as tp
from benchmarks.textbook import DEVELOPMENT, HELD_OUT
from tailorplan.environments.batched import Outcome, Start, sample

ONLINE_EPISODES = 500
SKILL = 1 / 3
PSEUDO_ROWS = 5
FLOOR = 0.002  # of the gap between the best and the uniform policy, added to both sides of a ratio
COLUMNS = ("episode", "step", "state", "action", "reward", "next_state")


def play(mdp, policy, episodes, rng):
    """Rows as the arrays `COLUMNS`, under the probabilities (H, S, A)."""
    cases, states, rows = np.arange(episodes), rng.choice(len(mdp.start), episodes, p=mdp.start), []
    for step, probabilities in enumerate(policy):
        actions = sample(probabilities[states], rng)
        arrivals, rewards = mdp.move(states, actions, rng)
        rows.append((cases, np.full(len(cases), step), states, actions, rewards, arrivals))
        cases, states = (each[arrivals < len(mdp.start)] for each in (cases, arrivals))
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def practice(mdp, skill):
    if mdp.behaviour is not None:
        return np.broadcast_to(mdp.behaviour, mdp.shape)
    return skill * mdp.optimal[[0] * mdp.horizon] + (1 - skill) / mdp.shape[2]


def counts(shape, rows, pseudo_rows=0, optimism=0.0):
    """(H, S, A) the plan on frequencies, each pair shrunk toward its state by `pseudo_rows`.

    An untried pair is avoided. With `optimism` it is sought, and a tried one gets a bonus, as in UCBVI.
    """
    (horizon, n_states, n_actions), (_, _, state, action, reward, arrival) = shape, rows
    pair, size = state * n_actions + action, n_states * n_actions
    moves = csr_array((np.ones(len(pair)), (pair, arrival)), (size, n_states + 1))
    n, paid = (np.bincount(pair, each, size).reshape(n_states, -1) for each in (None, reward))
    policy, values = np.zeros(shape), np.zeros(n_states + 1)
    for step in reversed(range(horizon)):
        total = paid + (moves @ values).reshape(n.shape)
        usual = (total.sum(1) / n.sum(1).clip(1))[:, None]
        q = (total + pseudo_rows * usual) / (n + pseudo_rows).clip(1)
        if optimism:
            span = np.ptp(reward) or 1.0
            q = np.where(n > 0, q + optimism * span / np.sqrt(n.clip(1)), q[n > 0].max() + span)
        else:
            q = np.where(n > 0, q, q[n > 0].min() - 1e-9)
        policy[step], values[:-1] = np.eye(n_actions)[q.argmax(1)], q.max(1)
    return policy


def optimistic_counts(mdp, episodes, rng, batches=25):
    """The rows that optimistic counts gather."""
    rows = play(mdp, np.full(mdp.shape, 1 / mdp.shape[2]), episodes // batches, rng)
    for _ in range(batches - 1):
        more = play(mdp, counts(mdp.shape, rows, optimism=0.3), episodes // batches, rng)
        rows = [np.append(*both) for both in zip(rows, more, strict=True)]
    return rows


class Batched:
    """The problem as a batched environment."""

    def __init__(self, mdp):
        self.mdp, self.width, end = mdp, 0, len(mdp.start)
        self.space = tp.Space(end + 1, int(mdp.shape[2]), mdp.horizon, [end])

    def reset(self, n, rng):
        self.states = rng.choice(len(self.mdp.start), n, p=self.mdp.start)
        return Start(np.empty((n, 0)), self.states.copy())

    def step(self, cases, actions, rng):
        self.states[cases], rewards = self.mdp.move(self.states[cases], actions, rng)
        return Outcome(self.states[cases], rewards, self.states[cases] == len(self.mdp.start))


def labels(mdp, named, rng):
    """The states' labels, with the end's last, and the actions'."""
    numbers = np.arange(len(mdp.start) + 1), np.arange(mdp.shape[2])
    return [np.char.add("w", rng.permutation(each).astype(str)) if named else each for each in numbers]


def as_log(mdp, rows, states, actions):
    table = dict(zip(COLUMNS, rows, strict=True))
    table |= {name: states[table[name]] for name in ("state", "next_state")}
    space = tp.Space(np.sort(states), np.sort(actions), mdp.horizon, states[-1:])
    return tp.read_log(table | {"action": actions[table["action"]]}, [], space=space)


def probabilities_of(policy, mdp, states, actions):
    """(H, S, A). Where the policy has no action, as in a state that it never saw, the first."""
    theirs = policy.action_table(np.empty((1, 0)))[0].take(np.arange(mdp.horizon), 0, mode="clip")
    place, table = {label: i for i, label in enumerate(states)}, np.zeros((mdp.horizon, len(states)), int)
    known = np.array([*(list(actions).index(action) for action in policy.actions), 0])
    table[:, [place[state] for state in policy.states]] = known[theirs]
    return np.eye(len(actions))[table[:, :-1]]


def cpu_seconds(call, *arguments, **options):
    start = time.process_time()
    result = call(*arguments, **options)
    return time.process_time() - start, result


def trial(mdp, episodes, seed, named=False, online=False, skill=SKILL):
    """The values of our policy, of plain counts and of shrunk counts, and our CPU seconds for each row."""
    rng = np.random.default_rng(seed)
    rows = optimistic_counts(mdp, episodes, rng) if online else play(mdp, practice(mdp, skill), episodes, rng)
    names = labels(mdp, named and not online, rng)
    if online:
        seconds, policy = cpu_seconds(tp.learn, Batched(mdp), episodes, seed=seed)
    else:
        seconds, policy = cpu_seconds(tp.fit, as_log(mdp, rows, *names))
    plans = probabilities_of(policy, mdp, *names), *(counts(mdp.shape, rows, k) for k in (0, PSEUDO_ROWS))
    return *map(mdp.value, plans), seconds / len(policy.log.episodes.step)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="*", help=" ".join(DEVELOPMENT | HELD_OUT))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--named", action="store_true")
    parser.add_argument("--online", action="store_true")
    parser.add_argument("--skill", type=float, default=SKILL, help="0 gives uniform logs")
    given = parser.parse_args(arguments)
    usual = tp.problem("tutoring").log(8000)
    unit = min(cpu_seconds(tp.fit, usual)[0] for _ in range(2)) / len(usual.episodes.step)
    for title, problems in (("Development", DEVELOPMENT), ("Held out", HELD_OUT)):
        if not (chosen := [name for name in problems if name in (given.problems or problems)]):
            continue
        print(f"\n| {title} | Episodes | Regret | Plain counts | Shrunk counts | Over the best | Cost |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        ratios = []
        for name in chosen:
            mdp = problems[name][0]()
            best = mdp.value(mdp.optimal)
            floor = FLOOR * (best - mdp.value(np.full(mdp.shape, 1 / mdp.shape[2])))
            for episodes in [ONLINE_EPISODES] if given.online else problems[name][1]:
                runs = [
                    trial(mdp, episodes, seed, given.named, given.online, given.skill)
                    for seed in range(given.seeds)
                ]
                *values, cost = np.mean(runs, 0)
                ours, *theirs = regrets = best - np.array(values)
                ratios.append((ours + floor) / (min(theirs) + floor))
                cells = " | ".join(f"{regret:z.4f}" for regret in regrets)
                print(
                    f"| {name} | {episodes:,} | {cells} | {ratios[-1]:.2f} | {cost / unit:.1f} |", flush=True
                )
        print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.2f}, worst {max(ratios):.2f}.")


if __name__ == "__main__":
    main()
