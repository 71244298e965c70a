import ast
from pathlib import Path

import twinset

LAYERS = """
    errors arguments hashing randomness notices values protocol
    sources store orders views files plan fetch output passes loader saving __init__
"""


def test_imports_follow_the_flow_of_data():
    """Only a verb reaches further on, by an import within its method."""
    root, layers, backwards = Path(twinset.__file__).parent, LAYERS.split(), []
    for file in root.rglob("*.py"):
        own = layers.index(file.relative_to(root).with_suffix("").parts[0])
        for node in ast.parse(file.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("twinset"):
                layer = f"{node.module}.{node.names[0].name}".split(".")[1]
                backwards += [(file.name, node.module)] if layers.index(layer) > own else []
    assert backwards == []
