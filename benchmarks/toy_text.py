"""The exact value of what `learn` finds on Gymnasium's own FrozenLake and CliffWalking, made contextual.

python -m benchmarks.toy_text [lake] [cliff] [--episodes 500] [--seeds 5]
"""

import argparse

import gymnasium as gym
import numpy as np

import tailorplan as tp


def lake(success_rate):
    return gym.make("FrozenLake-v1", success_rate=success_rate)


def cliff(slippery):
    return gym.make("CliffWalking-v1", is_slippery=bool(slippery))


# The maker, the contexts to learn on, those to score on (the midpoints of equal parts), and the horizon.
TASKS = {
    "lake": (lake, lambda rng: rng.uniform(0.2, 1), np.linspace(0.21, 0.99, 40), 20),
    "cliff": (cliff, [0, 1], [0, 1], 50),
}


def values(env, horizon, table):
    """The value of the actions (H, S) and the optimal value, from the environment's own table `P`."""
    end, n_actions = env.observation_space.n, env.action_space.n
    p, r = np.zeros((end + 1, n_actions, end + 1)), np.zeros((end + 1, n_actions))
    p[end, :, end] = 1
    for state, action in np.ndindex(end, n_actions):
        for chance, next_state, reward, terminated in env.unwrapped.P[state][action]:
            p[state, action, end if terminated else next_state] += chance
            r[state, action] += chance * reward
    # Following a policy is an MDP with one action, which varies by step.
    taken = np.arange(end + 1), np.pad(table, ((0, 0), (0, 1)))
    plans = (
        tp.solve(p[taken][None, :, :, None], r[taken][None, :, :, None]),
        tp.solve(p[None], r[None], horizon),
    )
    start = env.reset(seed=0)[0]
    return [plan.values[0, start] for plan in plans]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", help=" or ".join(TASKS))
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    print("| Task | Episodes | Learned value | Optimal value |\n|---|--:|--:|--:|")
    for name in given.tasks or TASKS:
        (make, population, contexts, horizon), scores = TASKS[name], []
        for seed in range(given.seeds):
            policy = tp.learn(tp.contextual(make, population), given.episodes, horizon, seed)
            tables = policy.action_table(np.reshape(contexts, (-1, 1)))
            scores.append([values(make(x), horizon, t) for x, t in zip(contexts, tables, strict=True)])
        by_context = np.mean(scores, 0)
        rows = {name: by_context.mean(0)}
        if name == "cliff":
            rows = {"cliff, dry": by_context[0], "cliff, slippery": by_context[1]}
        for title, (learned, optimal) in rows.items():
            print(f"| {title} | {given.episodes:,} | {learned:.3f} | {optimal:.3f} |", flush=True)


if __name__ == "__main__":
    main()
