"""What a setting takes, by the annotation in its class's constructor."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from os import PathLike
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, cast, get_args, get_origin

# The parser's own view of a class, so that merging and parsing cannot disagree.
from jsonargparse._parameter_resolvers import ParamData, get_signature_parameters
from jsonargparse._typehints import resolve_class_path_by_name
from jsonargparse._util import import_object

_SCALARS = (str, int, float, bool, NoneType)
_ANY = (Any, object, inspect.Parameter.empty)


@dataclass
class Takes:
    scalars: set[type] = field(default_factory=set)
    classes: list[type] = field(default_factory=list)
    """The bases of the classes that it can name."""
    item: Any = None
    """The annotation of its items, if it can be a list."""
    entry: Any = None
    """The annotation of its values, if it can be a free-form mapping."""

    @classmethod
    def by(cls, annotation: Any) -> "Takes":
        takes = cls()
        for member in _members(annotation):
            kind, inner = get_origin(member) or member, get_args(member)
            if kind is Literal:
                takes.scalars |= set(map(type, inner))
            elif kind in _ANY or not isinstance(kind, type):
                takes.scalars, takes.item, takes.entry = set(_SCALARS), Any, Any
            elif kind in _SCALARS:
                takes.scalars |= {kind, int} if kind is float else {kind}
            elif issubclass(kind, PathLike | Enum):
                takes.scalars.add(str)
            elif issubclass(kind, Mapping):
                takes.entry = inner[-1] if inner else Any
            elif kind.__module__ in ("builtins", "collections.abc"):
                takes.item = inner[0] if len(set(inner) - {...}) == 1 else Any
            else:
                takes.classes.append(kind)
        return takes

    def find(self, name: Any) -> Any:
        """What a class path or a subclass's bare name stands for. The parser names a wrong one."""
        try:
            return import_object(resolve_class_path_by_name(cast(Any, tuple(self.classes)), name))
        except Exception:  # a user's module can raise anything
            return None


def _members(annotation: Any) -> Iterator[Any]:
    """The alternatives. A factory, such as an optimizer's, is named by the class that it makes."""
    kind, inner = get_origin(annotation), get_args(annotation)
    if kind in (Union, UnionType):
        for member in inner:
            yield from _members(member)
    elif kind is Annotated:
        yield from _members(inner[0])
    elif kind is Callable or annotation is Callable:
        yield from _members(inner[-1]) if inner and inner[-1] not in _SCALARS else [str]
    else:
        yield annotation


@cache
def parameters(kind: Any) -> dict[str, ParamData]:
    """With those that it passes on through `**kwargs`."""
    found = get_signature_parameters(kind, logger=False) if callable(kind) else []
    return {parameter.name: parameter for parameter in found}
