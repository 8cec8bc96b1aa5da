import ast
import graphlib
import importlib
import subprocess
import sys
from pathlib import Path

import likelier as lk
from likelier.density.base import Density

LAYERS = ["cli", "api", "report", "planning", "selection", "inference", "sampling", "fitting", "density", "model"]
LAYERS += ["optimize", "kernel", "language", "catalogue", "families", "special", "graph", "tables"]


ROOT = Path(lk.__path__[0])
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"
}


def imported(tree):
    """The package's modules, wherever they are imported: at the top, inside a function or only for types."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            names = [(f"{node.module}.{alias.name}", node.module) for alias in node.names]
        else:
            names = [(alias.name,) for alias in node.names] if isinstance(node, ast.Import) else []
        for candidates in names:
            own = [name.removeprefix("likelier.") for name in candidates if name.startswith("likelier.")]
            yield from [name for name in own if name in TREES][:1]


IMPORTS = {module: set(imported(tree)) for module, tree in TREES.items()}


def depth(module):
    """The few modules beside the layers lie below them all."""
    layer = module.partition(".")[0]
    return LAYERS.index(layer) if layer in LAYERS else len(LAYERS)


def test_imports_point_down_the_layers():
    pairs = [(module, other) for module, others in IMPORTS.items() for other in others if depth(module) < len(LAYERS)]
    assert len(pairs) > 500
    assert [(module, other) for module, other in pairs if depth(other) < depth(module)] == []


def test_no_imports_form_a_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(TREES)


def descendants(kind):
    return {name for child in kind.__subclasses__() for name in (child.__name__, *descendants(child))}


def test_no_kind_of_density_is_named_above_fitting():
    for module in TREES:
        if module.startswith("density"):
            importlib.import_module(f"likelier.{module}")
    kinds = descendants(Density)
    assert {"Compiled", "Indexed", "Marginal", "Callback"} <= kinds
    for module in (module for module in TREES if depth(module) < LAYERS.index("fitting")):
        assert {other for other in IMPORTS[module] if other.startswith("density")} <= {"density.base"}, module
        assert kinds.isdisjoint(node.name for node in ast.walk(TREES[module]) if isinstance(node, ast.alias)), module


def test_no_name_is_recovered_by_splitting_at_a_bracket():
    splits = [
        (module, node.lineno)
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("partition", "split", "index", "find")
        if any(getattr(arg, "value", None) == "[" for arg in node.args)
    ]
    assert splits == []


def run_and_list_modules(script):
    listing = "; import sys; print(*sys.modules)"
    return subprocess.run([sys.executable, "-c", script + listing], capture_output=True, text=True, check=True).stdout


SMALL_FIT = """
import likelier as lk
from likelier.density.base import Density
fit = lk.fit("y ~ binomial(10, w*x^-b)", {"x": [1, 2], "y": [8, 4]})
assert abs(fit.params["b"] - 1) < 1e-6 and fit.summary()"""


def test_a_small_fit_imports_nothing_heavy():
    assert not {"pandas", "scipy", "matplotlib", "rich"} & set(run_and_list_modules(SMALL_FIT).split())
