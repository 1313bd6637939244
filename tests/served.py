"""A log for the tests of serving: at each of two steps the pill pays 1 over age 50, and rest under it."""

import numpy as np
import pandas as pd

TREATED = "pill"


def visits(n, seed=0, treated=0.5):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"episode": np.arange(2 * n) // 2, "step": np.arange(2 * n) % 2})
    frame["age"], frame["site"] = (
        rng.uniform(20, 80, n).round(1).repeat(2),
        rng.choice(["n", "s"], n).repeat(2),
    )
    frame["action"] = np.where(rng.random(2 * n) < treated, TREATED, "rest")
    return paid(frame, rng)


def paid(frame, rng):
    return frame.assign(
        reward=((frame.action == TREATED) == (frame.age > 50)) + rng.normal(0, 0.3, len(frame))
    )
