"""A fit's families as tables."""

from collections.abc import Sequence

from tailorplan._runtime.display import Sheet, Table, number
from tailorplan.learners.tabular.oracle import Validation


def families_sheet(episodes: int, transitions: Sequence[Validation], rewards: Sequence[Validation]) -> Sheet:
    """Which families were chosen, and their held-out fit beside the context-free one, which comes first."""
    parts: list[str | Table] = []
    for part, loss, families in [
        ("Transitions", "Log loss", transitions),
        ("Rewards", "Squared error", rewards),
    ]:
        if families:
            context_free = families[0].loss
            rows = [
                (
                    each.family,
                    number(each.loss, 4),
                    f"{each.loss / context_free - 1:+z.1%}" if context_free > 0 else "-",
                    f"{each.weight:.0%}",
                )
                for each in families
            ]
            parts.append(Table((part, f"{loss}, held out", "Against blind", "Weight"), rows))
    return Sheet(f"Fitted to {episodes:,} episodes.", parts)
