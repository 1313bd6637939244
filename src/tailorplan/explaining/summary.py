"""A policy at a glance."""

from tailorplan._runtime.display import Displayed, Sheet, Table
from tailorplan.data.labels import listed
from tailorplan.data.schema import Schema


def policy_sheet(schema: Schema, report: Displayed | None) -> Sheet:
    """Its labels, and then its own record of how it was learned."""
    space = schema.space
    rows = [
        ("Steps", f"{space.first_step} to {space.first_step + space.horizon - 1}"),
        ("States", listed(space.states, 8)),
        ("Terminal", listed(space.terminal, 8) or "none"),
        ("Actions", listed(space.actions, 8)),
        ("Context", listed(schema.encoder.columns, 8) or "none"),
    ]
    parts: list[str | Table] = [Table(("Part", "Labels"), rows)]
    if report is not None:
        learned = report.sheet()
        parts += [learned.title, *learned.parts]
    return Sheet(f"Policy that {'minimises cost' if schema.cost else 'maximises reward'}", parts)
