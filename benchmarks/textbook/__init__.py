"""Other people's problems, as tables. They have many states and no context.

Each collection maps a name to the problem's maker, and the episodes in a small and a large log.
"""

from benchmarks.textbook.development import DEVELOPMENT
from benchmarks.textbook.held_out import HELD_OUT

__all__ = ["DEVELOPMENT", "HELD_OUT"]
