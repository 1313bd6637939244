"""The paper's kind of problem: each step, state and action has its own unrelated coefficients."""

import numpy as np
from scipy.special import expit, softmax

import tailorplan as tp

STEPS, WIDTH, ACTIONS, FEATURES = 4, 4, 3, 5


def layered(method, seed=0, noisy=True, recurring=False, sharpness=1.0):
    """A problem in the setting of `method`, and the `dynamics` that the method may be told.

    Without `noisy`, rewards equal their means, and transitions that UCDD must fit are certain.
    With `recurring`, all steps share the same four states; otherwise each has four of its own.
    """
    rng = np.random.default_rng(seed)
    unit = sharpness / np.sqrt(FEATURES)
    pays = unit * rng.standard_normal((STEPS, WIDTH, ACTIONS, FEATURES))
    pulls = unit * rng.standard_normal((STEPS, WIDTH, ACTIONS, WIDTH, FEATURES)) * method.endswith("cdd")
    levels = 0.3 * rng.standard_normal((STEPS, WIDTH, ACTIONS))
    leanings = rng.standard_normal((STEPS, WIDTH, ACTIONS, WIDTH))
    n_states = WIDTH if recurring else WIDTH * STEPS

    def law(contexts, step, states, actions):
        cell = step, states % WIDTH, actions
        scores = leanings[cell] + np.einsum("nkd,nd->nk", pulls[cell], contexts)
        certain = method == "ucdd" and not noisy
        probabilities = np.zeros((len(states), n_states))
        first = (step + 1) * WIDTH % n_states
        probabilities[:, first : first + WIDTH] = (
            np.eye(WIDTH)[scores.argmax(1)] if certain else softmax(scores, 1)
        )
        return probabilities, expit(levels[cell] + np.sum(pays[cell] * contexts, 1))[:, None]

    problem = tp.Problem(
        f"layered-{method}",
        tp.Space(n_states, ACTIONS, STEPS, start=0),
        tuple(f"x{j}" for j in range(FEATURES)),
        lambda n, rng: rng.standard_normal((n, FEATURES)),
        law,
        noise=0.45 if noisy else 0.0,  # about that of a reward of 0 or 1
    )
    known = {"kcfd": problem.dynamics(np.zeros((1, FEATURES)))[0], "kcdd": problem.dynamics}
    return problem, known.get(method)
