"""The table of public names in docs/extending.md holds every name that the docs show."""

import ast
import importlib
import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
MANUAL = "\n".join(
    path.read_text() for path in [CHECKOUT / "README.md", *(CHECKOUT / "docs").glob("*.md")]
)
TABLE = {
    package: set(re.findall(r"`(\w+)`", names))
    for package, names in re.findall(r"^\| `(sos_lightning[\w.]+)` \|(.*)", MANUAL, re.MULTILINE)
}


def test_every_public_name_imports_from_its_package():
    assert len(TABLE) > 10
    for package, names in TABLE.items():
        assert {
            name for name in names if not hasattr(importlib.import_module(package), name)
        } == set()


def test_every_import_and_class_path_in_the_docs_and_configs_is_public():
    text = MANUAL + "".join(path.read_text() for path in (CHECKOUT / "configs").rglob("*.yaml"))
    shown = set(re.findall(r"\b(sos_lightning[a-z_.]+)\.([A-Z]\w+)", text))
    for package, names in re.findall(
        r"from (sos_lightning[\w.]*) import (\([^)]*\)|[\w, ]+)", text
    ):
        shown |= {(package, name) for name in re.findall(r"\w+", names)}
    assert len(shown) > 20
    assert {
        (package, name) for package, name in shown if name not in TABLE.get(package, ())
    } == set()


def test_every_class_of_ours_that_the_manual_names_is_public():
    """But for the architecture's tour of the source."""
    text = MANUAL.replace((CHECKOUT / "docs/architecture.md").read_text(), "")
    trees = [ast.parse(path.read_text()) for path in (CHECKOUT / "sos_lightning").rglob("*.py")]
    ours = {node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)}
    named = ours & set(re.findall(r"`(?:\w+\.)*([A-Z]\w+)[`.(]", text))
    assert len(named) > 30
    assert named - set().union(*TABLE.values()) == set()
