"""Imports point down the layers that `pyproject.toml` lists, and no modules import each other in a cycle."""

from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest
from importlinter.cli import lint_imports

ROOT = Path(__file__).parents[1]


def test_imports_point_down():
    assert lint_imports(str(ROOT / "pyproject.toml"), no_cache=True) == 0


@pytest.mark.parametrize("at_run_time", [True, False])
def test_there_is_no_cycle(at_run_time):
    graph = grimp.build_graph("tailorplan", exclude_type_checking_imports=at_run_time, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
