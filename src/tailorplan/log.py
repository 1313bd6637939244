"""A checked log: episodes, and the schema that gives them their meaning."""

from dataclasses import dataclass, replace

import numpy as np

from tailorplan.episodes import Episodes
from tailorplan.schema import Schema


@dataclass(frozen=True, eq=False)
class Log:
    """What `read_log` returns, and what `learn` gathers."""

    schema: Schema
    episodes: Episodes

    def __len__(self) -> int:
        return len(self.episodes)

    def take(self, chosen: np.ndarray) -> "Log":
        """The episodes picked by a mask or by positions."""
        return replace(self, episodes=self.episodes.take(chosen))
