import ast
import importlib
from pathlib import Path

import pytest

BENCHMARK_FILES = sorted((Path(__file__).parent.parent / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("file", BENCHMARK_FILES, ids=lambda file: file.stem)
def test_benchmark_imports_only_names_that_exist(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("benchmarks", "partsight", "tests")):
            names = [alias.name for alias in node.names]
            module = importlib.__import__(node.module, fromlist=names)
            assert [name for name in names if not hasattr(module, name)] == []
