"""Which columns look like a table's cases, steps, actions and rewards."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from tailorplan.data.space import MAX_ACTIONS
from tailorplan.inspection.profiles import Profile
from tailorplan.inspection.words import hint, numbered

_FEW_ACTIONS = 12
_ALIKE = 0.3  # the correlation of two measurements of one thing


@dataclass
class Layout:
    """The parts that columns seem to play."""

    roles: dict[str, Profile] = field(default_factory=dict)  # by `read_log`'s keywords
    wide: dict[str, list[Profile | None]] = field(default_factory=dict)
    late: list[Profile] = field(default_factory=list)  # measured after the last action

    @property
    def is_long(self) -> bool:
        return "episode" in self.roles and not self.roles["episode"].is_unique

    @property
    def parts(self) -> dict[str, str]:
        """{column: its part}."""
        listed = {
            p.name: f"{name} {i}" for name, each in self.wide.items() for i, p in enumerate(each, 1) if p
        }
        return listed | {profile.name: role for role, profile in self.roles.items()}

    def free(self, profiles: Iterable[Profile]) -> list[Profile]:
        """Those that have values, and no part yet."""
        parts = self.parts
        return [profile for profile in profiles if profile.values and profile.name not in parts]

    def take(self, role: str, profile: Profile | None) -> None:
        """Give a role a column, unless it has one."""
        if profile is not None and role not in self.wide:
            self.roles.setdefault(role, profile)


def guess_layout(profiles: list[Profile], given: Mapping[str, list[Profile]]) -> Layout:
    """`given` has the user's own choices: a column for a role, none, or one for each step."""
    layout = Layout({role: columns[0] for role, columns in given.items() if len(columns) == 1})
    layout.wide = {role: list(columns) for role, columns in given.items() if len(columns) > 1}
    if "episode" not in given:
        layout.take("episode", _cases(layout.free(profiles), layout.roles.get("step")))
    if layout.is_long:
        layout.take("step", _steps(layout.free(profiles), layout.roles["episode"]))
    elif "action" not in layout.roles:
        _widen(layout, profiles)
    for role in ("step", "next_state", "state", "propensity", "censored", "weight"):
        layout.take(role, _named(layout.free(profiles), role, 2 if role == "step" else 1.01))
    few = [profile for profile in layout.free(profiles) if 1 < len(profile.values) <= MAX_ACTIONS]
    layout.take("action", _named(few, "action") or _most_like_an_action(few, layout))
    if not {"reward", "cost"} & {*layout.roles, *layout.wide}:
        numeric = [p for p in layout.free(profiles) if p.numbers is not None and not hint(p.name, "before")]
        reward, cost = (_named(numeric, role) for role in ("reward", "cost"))
        if cost and not (reward and hint(reward.name, "reward") >= hint(cost.name, "cost")):
            layout.take("cost", cost)
        else:
            last = [*numeric, *(profile for profile in layout.late if profile in numeric)][-1:]
            layout.take("reward", reward or _named(numeric, "after") or next(iter(last), None))
    if layout.is_long:
        first = _first_rows(layout)
        marks = [p for p in layout.free(profiles) if p.kind == "binary" and not p.is_fixed(first)]
        ends = (p for p in marks if np.bincount(layout.roles["episode"].codes, p.numbers == 1).max() == 1)
        layout.take("ended", _named(ends, "ended"))
    return layout


def _named(profiles: Iterable[Profile], role: str, least: float = 1e-9) -> Profile | None:
    """The column whose name suits a role best."""
    best = max(profiles, key=lambda profile: hint(profile.name, role), default=None)
    return best if best and hint(best.name, role) >= least else None


def _cases(profiles: list[Profile], step: Profile | None) -> Profile | None:
    """An id that repeats over steps, or else one that each row has for itself."""
    ids = [
        profile
        for profile in profiles
        if not profile.gaps
        and profile.kind not in ("numbers", "dates", "binary")
        and not any(
            hint(profile.name, role) > hint(profile.name, "case") for role in ("cluster", "step", "action")
        )
    ]
    steps = [step] if step else [profile for profile in profiles if hint(profile.name, "step")]
    repeated = sorted((p for p in ids if not p.is_unique), key=lambda p: -hint(p.name, "case"))
    for profile in repeated:
        named, rows = hint(profile.name, "case"), len(profile.codes)
        # An id with no telling name must fill most of a grid with the steps.
        close = (s for s in steps if named or 1 < len(s.values) <= 3 * rows / len(profile.values))
        if (named or rows > 1.2 * len(profile.values)) and any(s.orders(profile) for s in close):
            return profile
    own = _named((profile for profile in ids if profile.is_unique), "case")
    return _named(filter(None, [own, _named(repeated, "case", 1)]), "case") or _named(
        (profile for profile in repeated if len(profile.values) ** 2 > len(profile.codes)), "case"
    )


def _steps(profiles: list[Profile], case: Profile) -> Profile | None:
    ordering = [
        p
        for p in profiles
        if (hint(p.name, "step") or p.kind in ("dates", "whole numbers")) and p.orders(case)
    ]
    longest = np.bincount(case.codes).max()
    unnamed = (profile for profile in ordering if profile.kind == "dates" or len(profile.values) == longest)
    return _named(ordering, "step") or next(unnamed, None)


def _first_rows(layout: Layout) -> np.ndarray:
    """(m,) the first row of each row's case, in a long table."""
    codes = layout.roles["episode"].codes
    return np.unique(codes, return_index=True)[1][codes]


def _most_like_an_action(profiles: list[Profile], layout: Layout) -> Profile | None:
    """The last column of a few labels that changes within cases; words are likelier than numbers."""
    first = _first_rows(layout) if layout.is_long else None
    few = [p for p in profiles if len(p.values) <= _FEW_ACTIONS and (first is None or not p.is_fixed(first))]
    few = [p for p in few if not any(hint(p.name, role) for role in ("reward", "cost", "after"))]
    return max(reversed(few), key=lambda profile: profile.kind == "categories", default=None)


def _widen(layout: Layout, profiles: list[Profile]) -> None:
    """Find the columns that repeat for each step, such as A1 and A2, or bmi0 and bmi4."""
    families: dict[str, dict[int, Profile]] = defaultdict(dict)
    for profile in layout.free(profiles):
        if found := numbered(profile.name):
            families[found[0]].setdefault(found[1], profile)
    families = {stem: dict(sorted(family.items())) for stem, family in families.items()}
    if "action" in layout.wide:
        own = [numbered(profile.name) for profile in layout.wide["action"] if profile]
        steps = [found[1] if found else i for i, found in enumerate(own, 1)]
    else:
        few = [
            s
            for s, f in families.items()
            if len(f) > 1 and all(len(p.values) <= _FEW_ACTIONS for p in f.values())
        ]
        few = [
            s for s in few if hint(s, "action") or all(p.kind == "categories" for p in families[s].values())
        ]
        stem = max(few, key=lambda stem: hint(stem, "action"), default=None)
        single = _named((p for p in layout.free(profiles) if not numbered(p.name)), "action")
        if stem is None or (single and hint(single.name, "action") > hint(stem, "action")):
            return
        steps, layout.wide["action"] = list(families[stem]), list(families.pop(stem).values())
    for stem, family in families.items():
        columns, late = _by_step(family, steps)
        layout.late += late
        role = next(
            (r for r in ("state", "propensity", "censored", "reward", "cost") if hint(stem, r) > 1), stem
        )
        if role in ("reward", "cost") and (
            len(family) < 2 or {"reward", "cost"} & {*layout.roles, *layout.wide}
        ):
            layout.late += filter(None, columns)
        elif any(columns) and not any(p.problem or p.kind == "text" for p in filter(None, columns)):
            taken = role == stem and any(profile.name.casefold() == stem for profile in profiles)
            layout.wide.setdefault(f"{role}_by_step" if taken else role, columns)


def _by_step(family: dict[int, Profile], steps: list[int]) -> tuple[list[Profile | None], list[Profile]]:
    """A family's column at each step, and those that come after the last. Features x1, x2, x3 have none."""
    numbers, members = list(family), list(family.values())
    if set(numbers) <= set(steps):
        return [] if numbers == steps[:1] else [family.get(step) for step in steps], []
    if len(members) < 2:
        return [], [p for p in members if hint(p.name, "step") and numbers[0] > steps[0]]
    counted = numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    if counted and (members[1].numbers is None or members[0].correlation(members[1].numbers) < _ALIKE):
        return [], []
    if len(members) - len(steps) in (0, 1):
        return list(members[: len(steps)]), members[len(steps) :]
    return [], members[1:]
