import ast
import subprocess
import sys
from pathlib import Path

import likelier as lk

LAYERS = ["cli", "api", "report", "planning", "selection", "inference", "fitting", "density", "model", "optimize"]
LAYERS += ["kernel", "language", "catalogue", "families", "special", "graph", "tables"]


def test_imports_point_down_the_layers():
    upwards = []
    for depth, layer in enumerate(LAYERS):
        for path in (Path(lk.__path__[0]) / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("likelier"):
                    targets = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                    upwards += [f"{layer}/{path.name} imports {name}" for name in targets if name in LAYERS[:depth]]
    assert upwards == []


def run_and_list_modules(script):
    listing = "; import sys; print(*sys.modules)"
    return subprocess.run([sys.executable, "-c", script + listing], capture_output=True, text=True, check=True).stdout


SMALL_FIT = """
import likelier as lk
fit = lk.fit("y ~ binomial(10, w*x^-b)", {"x": [1, 2], "y": [8, 4]})
assert abs(fit.params["b"] - 1) < 1e-6 and fit.summary()"""


def test_a_small_fit_imports_nothing_heavy():
    assert not {"pandas", "scipy", "matplotlib", "rich"} & set(run_and_list_modules(SMALL_FIT).split())
