"""Every import counts here, also one inside a function or under `TYPE_CHECKING`."""

import ast
import graphlib
from pathlib import Path

import twinset
import twinset_r

BASICS = "errors arguments hashing seeds generators gpu_generators randomness"
BASICS += " resources notices versions"
NODES = f"{BASICS} values graph orders sources store views files images"
LOADING = "plan fetch saving output pinning passes pipeline ranks"
DATASETS = "recipe overrides view verbs dataset iterable tables combining reading"
PUBLIC = f"{DATASETS} epochs frameworks batches loader"


def imports():
    """For each module of the core and the bridge, the modules of these that it imports."""
    files = {}
    for package in (twinset, twinset_r):
        root = Path(package.__file__).parent
        for file in root.rglob("*.py"):
            name = ".".join(file.relative_to(root.parent).with_suffix("").parts)
            files[name.removesuffix(".__init__")] = file
    found = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{name} has a relative import"
                named = {f"{node.module}.{alias.name}" for alias in node.names}
                found[name] |= {each if each in files else node.module for each in named}
    return {name: modules & files.keys() for name, modules in found.items()}


def test_there_is_no_import_circle():
    graph = imports()
    assert "twinset_r.transports.child" in graph["twinset_r.transports"]
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


def test_the_cores_imports_follow_the_flow_of_data():
    layers = f"{NODES} {LOADING} {PUBLIC}".split()

    def rank(module):
        package, _, rest = module.partition(".")
        return layers.index(rest.split(".")[0]) if package == "twinset" and rest else len(layers)

    graph = imports()
    assert [(a, b) for a in graph for b in graph[a] if rank(b) > rank(a)] == []
