"""A policy at a glance."""

import numpy as np

from tailorplan._runtime.display import Displayed, Sheet, Table
from tailorplan.data.labels import listed
from tailorplan.data.schema import Schema


def policy_sheet(schema: Schema, report: Displayed | None) -> Sheet:
    """Its labels, and then its own record of how it was learned."""
    space = schema.space
    first, last = space.step_labels(np.array([0, space.horizon - 1]))
    rows = [
        ("Steps", "no last one" if schema.ongoing else f"{first} to {last}"),
        ("States", listed(space.states, 8)),
        ("Terminal", listed(space.terminal, 8) or "none"),
        ("Actions", space.actions_in_words if space.features else listed(space.actions, 8)),
        ("Context", listed(schema.encoder.columns, 8) or "none"),
    ]
    rows += [("Measurements", listed(schema.measured.columns, 8))] * bool(schema.measured.columns)
    rows += [("Discount", f"{schema.discount:g}")] * (schema.discount < 1)
    parts: list[str | Table] = [Table(("Part", "Labels"), rows)]
    if report is not None:
        learned = report.sheet()
        parts += [learned.title, *learned.parts]
    return Sheet(f"Policy that {'minimises cost' if schema.cost else 'maximises reward'}", parts)
