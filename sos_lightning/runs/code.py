"""Find the user's modules that a run rests on, without running any of them."""

import ast
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

# A run goes on when these are upgraded. `provenance.json` has their versions.
_LIBRARIES = {"sos_lightning", "torch", "lightning", "transformers", "datasets", "peft", "numpy"}


def users_modules(names: Iterable[str]) -> dict[str, Path]:
    """The modules on these import paths, and those that they import, also inside functions.

    An installed package counts only if one of `names` is in it.
    """
    waiting, found = list(names), dict[str, Path]()
    named = {name.partition(".")[0] for name in waiting}
    while waiting:
        for name, path in _modules_on(waiting.pop()):
            is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
            if is_installed and name.partition(".")[0] not in named:
                break
            if name not in found:
                found[name] = path
                waiting += _imports(name, path)
    return found


def code_in(path: Path) -> bytes:
    """Without comments and layout, which change no result."""
    tree = _parsed(path)
    return ast.unparse(tree).encode() if tree else path.read_bytes()


def _parsed(path: Path) -> ast.Module | None:
    try:
        return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return None


def _modules_on(dotted: str) -> Iterator[tuple[str, Path]]:
    """`a.b.f` gives the package `a` and the module `a.b`."""
    name, *rest = dotted.split(".")
    spec = None
    if name not in _LIBRARIES and name not in sys.stdlib_module_names:
        with suppress(ValueError):  # a script that is running has none
            spec = importlib.util.find_spec(name)
    if spec is None:
        return
    if spec.origin and spec.origin.endswith(".py") and Path(spec.origin).is_file():
        yield name, Path(spec.origin)
    folders = [Path(folder) for folder in spec.submodule_search_locations or ()]
    for part in rest:
        name = f"{name}.{part}"
        files = (
            folder / end for folder in folders for end in (f"{part}/__init__.py", f"{part}.py")
        )
        if path := next(filter(Path.is_file, files), None):
            yield name, path
        folders = [folder / part for folder in folders]


def _imports(name: str, path: Path) -> Iterator[str]:
    package = name.split(".")[: None if path.name == "__init__.py" else -1]
    for node in ast.walk(_parsed(path) or ast.Pass()):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                above = package[: len(package) + 1 - level] if level else []
                yield from (".".join(filter(None, [*above, module, one.name])) for one in names)
            case ast.Call(func=function, args=[ast.Constant(value=str(module)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield module
