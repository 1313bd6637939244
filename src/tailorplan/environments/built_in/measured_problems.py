"""The built-in problems with measurements. Both are invented, and neither is advice.

Each keeps, beside the hidden truth, a `*_guess` that the same laws carry forward and each reading corrects.
"""

import numpy as np
from scipy.special import expit, softmax

from tailorplan.data.space import Space
from tailorplan.environments.batched import Columns
from tailorplan.environments.simulation import Simulation

Advanced = tuple[Columns, np.ndarray, np.ndarray]


def wound(seed: int) -> Simulation:
    """A leg ulcer, seen every fortnight, costs until it heals.

    Compression harms where blood flow is poor. Debriding enlarges the wound now and pays over later visits.
    Each course of antibiotics does half as much as the last. Wet wounds get swabbed, and pain drives
    patients away.
    """
    squeeze, regrowth, potency = np.random.default_rng(seed).uniform(0.85, 1.15, 3) * [0.28, 0.55, 1.3]
    exudates, fees = np.array(["dry", "moist", "heavy"], object), np.array([0, 0.05, 0.35, 0.25])

    def course(c: Columns, size: np.ndarray, germs: np.ndarray, a: np.ndarray) -> tuple[np.ndarray, ...]:
        """The log of the area and the infection, a visit later."""
        healing = 0.16 - 0.004 * (c["age"] - 72) - 0.05 * c["diabetic"] + c["bed"] - 0.22 * germs
        healing += (a == 1) * squeeze * np.tanh(6 * (c["ankle_index"] - 0.8)) - 0.2 * (a == 2)
        cleared = (a == 3) * potency * 0.5 ** c["courses"]
        return size - healing, 0.9 * germs + 0.15 * c["diabetic"] + 0.3 * (a == 2) - cleared

    def examined(c: Columns, rng: np.random.Generator) -> Columns:
        noise, uniform = rng.standard_normal((4, n := len(c["size"]))), rng.random((2, n))
        wetness = np.digitize(c["germs"] + 0.4 * noise[0], [0.4, 1.2])
        area = np.where(uniform[0] < 0.15, np.nan, np.exp(c["size"] + 0.15 * noise[1]))
        swab = np.where(uniform[1] < 0.1 + 0.35 * wetness, 3 + 2 * c["germs"] + 0.4 * noise[2], np.nan)
        germs_guess = _corrected(c["germs_guess"], np.array([0.1, 0.8, 1.7])[wetness], 0.4)
        return c | {
            "area_cm2": area.round(2),
            "exudate": exudates[wetness],
            "swab": swab.round(1),
            "pain": (2 + c["germs"] + c["size"] + 1.5 * noise[3]).round().clip(0, 10),
            "size_guess": _corrected(c["size_guess"], np.log(area), 0.8),
            "germs_guess": _corrected(germs_guess, (swab - 3) / 2, 0.8),
        }

    def begin(n: int, rng: np.random.Generator) -> Columns:
        months = rng.lognormal(1.3, 0.9, n).round(1)
        context = {
            "age": rng.normal(72, 10, n).round(),
            "diabetic": 1.0 * (rng.random(n) < 0.35),
            "ankle_index": rng.normal(0.88, 0.2, n).round(2),
            "months_open": months,
            "km_to_clinic": rng.exponential(12, n).round(1),
            "bmi": rng.normal(29, 5, n).round(1),
        }
        hidden = {"size": rng.normal(1.6, 0.6, n), "germs": rng.gamma(1.2, 0.6, n)}
        hidden |= {"slough": months / (months + 5), "bed": np.zeros(n), "courses": np.zeros(n)}
        return examined(
            context | hidden | {"size_guess": np.full(n, 1.6), "germs_guess": np.full(n, 0.7)}, rng
        )

    def advance(c: Columns, step: int, a: np.ndarray, rng: np.random.Generator) -> Advanced:
        noise = rng.standard_normal((3, len(a)))
        size, germs = course(c, c["size"], c["germs"], a)
        size_guess, germs_guess = course(c, c["size_guess"], c["germs_guess"], a)
        later = c | {
            "size": np.minimum(size + 0.12 * noise[0], 5),
            "germs": np.maximum(germs + 0.3 * noise[1], 0),
            "size_guess": size_guess,
            "germs_guess": np.maximum(germs_guess, 0.1),
            "bed": 0.75 * c["bed"] + (a == 2) * regrowth * c["slough"],
            "slough": c["slough"] * (1 - 0.8 * (a == 2)) + 0.03,
            "courses": c["courses"] + (a == 3),
        }
        healed = later["size"] < 0
        burden = ~healed * (0.6 + 0.25 * np.exp(later["size"] / 2))
        return examined(later, rng), -burden - fees[a] + 0.2 * noise[2], healed

    def behaviour(c: Columns, step: int) -> np.ndarray:
        heavy, large = c["exudate"] == "heavy", np.log(np.nan_to_num(c["area_cm2"], nan=5) / 5 + 0.1)
        return _shares(0.6, 0.3 + 2 * (c["ankle_index"] - 0.9), 0.6 * large - 0.4, 1.6 * heavy - 0.8)

    def belief(c: Columns) -> np.ndarray:
        names = "size_guess", "germs_guess", "ankle_index", "slough", "bed", "courses", "diabetic", "age"
        return np.column_stack([c[name] for name in names])

    return Simulation(
        "wound",
        Space(1, ("dressing", "compression", "debride", "antibiotic"), 8),
        ("age", "diabetic", "ankle_index", "months_open", "km_to_clinic", "bmi"),
        ("area_cm2", "exudate", "swab", "pain"),
        begin,
        advance,
        behaviour,
        belief,
        lambda c: expit(-4.8 + 0.25 * c["pain"] + 0.02 * c["km_to_clinic"]),
    )


def fermenter(seed: int) -> Simulation:
    """A batch pays once, at its harvest, unless it spoils first.

    Spare sugar turns to acid, which later stalls the culture and invites spoilage. Cooling clears acid and
    slows growth. The laboratory measures sugar only at every other shift.
    """
    vigour, souring, making = np.random.default_rng(seed).uniform(0.9, 1.1, 3) * [0.7, 0.22, 1.1]
    foams, fees = np.array(["none", "light", "thick"], object), np.array([0.1, 0.3, 0.25, 0])
    horizon, tank = 10, ("cells", "sugar", "acid", "product")

    def course(c: Columns, suffix: str, a: np.ndarray) -> list[np.ndarray]:
        """What is in the tank a shift later."""
        cells, sugar, acid, product = (c[name + suffix] for name in tank)
        sugar = sugar + 1.6 * (a == 1)
        activity = cells * sugar / (sugar + 0.6) * np.exp(-acid) * (1 - 0.4 * (a == 2))
        growth = vigour * (1 + 0.4 * c["fast_strain"]) * activity * (1 - cells / 3)
        soured = souring * np.maximum(sugar - 1.2, 0) * cells * np.exp(0.08 * (c["ambient_c"] - 22))
        made = making * (1 - 0.25 * c["fast_strain"]) * activity
        return [
            cells + growth,
            np.maximum(sugar - 0.7 * activity, 0),
            acid * (0.95 - 0.6 * (a == 2)) + soured,
            product + made,
        ]

    def sampled(c: Columns, step: int, rng: np.random.Generator) -> Columns:
        noise = rng.standard_normal((4, len(c["cells"])))
        turbidity = 400 * c["cells"] * np.exp(0.1 * noise[0])
        assay = np.where(step % 2, np.nan, np.maximum(10 * c["sugar"] + noise[1], 0))
        foam = np.digitize(c["acid"] + 0.15 * noise[2], [0.25, 0.7])
        return c | {
            "turbidity": turbidity.round(),
            "sugar_g_l": assay.round(1),
            "foam": foams[foam],
            "pressure_kpa": (110 + 4 * noise[3]).round(1),
            "cells_guess": _corrected(c["cells_guess"], turbidity / 400, 0.7),
            "sugar_guess": _corrected(c["sugar_guess"], assay / 10, 0.9),
            "acid_guess": _corrected(c["acid_guess"], np.array([0.1, 0.47, 1.0])[foam], 0.3),
        }

    def begin(n: int, rng: np.random.Generator) -> Columns:
        context = {
            "fast_strain": 1.0 * (rng.random(n) < 0.5),
            "ambient_c": rng.normal(22, 5, n).round(1),
            "days_since_cleaning": 1.0 * rng.integers(1, 31, n),
            "price": rng.lognormal(0, 0.3, n).round(2),
            "tank_age": 1.0 * rng.integers(20, size=n),
        }
        first = dict(zip(tank, (0.4, 1.5, 0.0, 0.0), strict=True))
        guesses = {f"{name}_guess": np.full(n, level) for name, level in first.items()}
        truth = {name: level * rng.lognormal(0, 0.4, n) for name, level in first.items()}
        return sampled(context | guesses | truth, 0, rng)

    def advance(c: Columns, step: int, a: np.ndarray, rng: np.random.Generator) -> Advanced:
        noise, uniform = rng.lognormal(0, [[0.08], [0.15], [0.2], [0.03]], (4, len(a))), rng.random(len(a))
        later = c | dict(zip(tank, course(c, "", a) * noise, strict=True))
        later |= {f"{name}_guess": x for name, x in zip(tank, course(c, "_guess", a), strict=True)}
        risk = expit(-6.3 + 0.09 * c["days_since_cleaning"] + 0.35 * step + 1.2 * c["acid"])
        spoiled = (a != 3) & (uniform < risk)
        sold = np.where(a == 3, c["product"], later["product"] * ~spoiled * (step == horizon - 1))
        return sampled(later, step + 1, rng), c["price"] * sold - fees[a], spoiled | (a == 3)

    def behaviour(c: Columns, step: int) -> np.ndarray:
        hungry, thick = np.nan_to_num(8 - c["sugar_g_l"]).clip(-8, 8) / 8, c["foam"] == "thick"
        return _shares(0.5, 0.3 + hungry - thick, 1.3 * thick - 0.5, 0.45 * step - 3.5 + 0.7 * thick)

    def belief(c: Columns) -> np.ndarray:
        names = (
            *(f"{name}_guess" for name in tank),
            "fast_strain",
            "ambient_c",
            "days_since_cleaning",
            "price",
        )
        return np.column_stack([c[name] for name in names])

    return Simulation(
        "fermenter",
        Space(1, ("hold", "feed", "cool", "harvest"), horizon),
        ("fast_strain", "ambient_c", "days_since_cleaning", "price", "tank_age"),
        ("turbidity", "sugar_g_l", "foam", "pressure_kpa"),
        begin,
        advance,
        behaviour,
        belief,
    )


def _corrected(guess: np.ndarray, reading: np.ndarray, gain: float) -> np.ndarray:
    return guess + gain * np.nan_to_num(reading - guess)


def _shares(*logits: np.ndarray | float) -> np.ndarray:
    return softmax(np.column_stack(np.broadcast_arrays(*logits)), axis=1)
