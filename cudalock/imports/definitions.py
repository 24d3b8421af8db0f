"""A module's functions and classes: what they take, and which attributes they have."""

from __future__ import annotations

import ast
import re
from collections import Counter
from typing import NamedTuple

from cudalock.imports.summary import at_module_level, bound_by, parse
from cudalock.imports.uses import Call, split_attribute

# Any other decorator may take arguments that its function does not, as those for old names do.
_TRANSPARENT = frozenset(
    {
        "array_function_dispatch",
        "cache",
        "classmethod",
        "export",
        "final",
        "keras_export",
        "lru_cache",
        "no_grad",
        "set_module",
        "staticmethod",
        "tf_export",
        "validate_params",
    }
)
_PLAIN_BASES = frozenset({"object", "ABC", "Generic", "Enum", "IntEnum"})


class Signature(NamedTuple):
    """The parameters of a function."""

    positional: tuple[str, ...]
    keywords: frozenset[str]
    """Those that can be passed by name."""
    required: tuple[str, ...]
    has_args: bool
    has_kwargs: bool

    def refusal(self, call: Call) -> str:
        """Return what a call does that the function does not take; empty if it takes the call."""
        unknown = [name for name in call.keywords if name not in self.keywords]
        if unknown and not self.has_kwargs:
            return f"with {unknown[0]}="
        if call.positional > len(self.positional) and not self.has_args:
            return f"with {call.positional} arguments by position"
        given = {*self.positional[: call.positional], *call.keywords}
        missing = [name for name in self.required if name not in given]
        if missing and not call.unpacks:
            return f"without {missing[0]}="
        return ""


class Definition(NamedTuple):
    """A function or a class."""

    signature: Signature | None = None
    """That of a function, if it is known."""
    members: dict[str, Signature | None] | None = None
    """The attributes of a class, with the signatures of its constructor and its class methods."""
    bases: tuple[str, ...] = ()
    """As they are written."""
    is_open: bool = False
    """The class may have attributes that its text does not show."""


def find_definitions(source: str) -> dict[str, Definition]:
    """Return the functions and classes of a module whose names nothing else binds."""
    tree = parse(source, with_bodies=False)
    if tree is None:
        return {}
    statements = [node for node in at_module_level(tree.body) if not _is_overload(node)]
    counts = Counter(name for statement in statements for name, _ in bound_by(statement))
    found = {}
    for statement in statements:
        if isinstance(statement, ast.FunctionDef) and counts[statement.name] == 1:
            found[statement.name] = Definition(_signature(statement, skipped=0))
        elif isinstance(statement, ast.ClassDef) and counts[statement.name] == 1:
            is_as_written = _TRANSPARENT.issuperset(_decorators(statement))
            if is_as_written:
                found[statement.name] = _of_class(statement, source)
    return found


def _of_class(definition: ast.ClassDef, source: str) -> Definition:
    members: dict[str, Signature | None] = {}
    for statement in at_module_level(definition.body):
        if not _is_overload(statement):
            for name, _ in bound_by(statement):
                members[name] = None if name in members else _of_method(statement)
    owners = f"(?:cls|{definition.name})"
    members |= dict.fromkeys(re.findall(rf"{owners}\.(\w+) *=[^=]", source))
    has_metaclass = any("ABCMeta" not in ast.unparse(keyword) for keyword in definition.keywords)
    if has_metaclass or "__new__" in members:
        members["__init__"] = None
    bases = (ast.unparse(base).partition("[")[0] for base in definition.bases)
    return Definition(
        members=members,
        bases=tuple(base for base in bases if base.rpartition(".")[2] not in _PLAIN_BASES),
        is_open=has_metaclass or re.search(rf"setattr\(\s*{owners}\b", source) is not None,
    )


def _of_method(statement: ast.stmt) -> Signature | None:
    """Return the signature of a method as it is called through its class."""
    if not isinstance(statement, ast.FunctionDef):
        return None
    is_bound = statement.name == "__init__" or "classmethod" in _decorators(statement)
    return _signature(statement, skipped=int(is_bound))


def _signature(function: ast.FunctionDef, skipped: int) -> Signature | None:
    if not _TRANSPARENT.issuperset(_decorators(function)):
        return None
    given = function.args
    positional = [argument.arg for argument in (*given.posonlyargs, *given.args)]
    required = positional[skipped : len(positional) - len(given.defaults)]
    for argument, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        if default is None:
            required.append(argument.arg)
    return Signature(
        positional=tuple(positional[skipped:]),
        keywords=frozenset(argument.arg for argument in (*given.args, *given.kwonlyargs)),
        required=tuple(required),
        has_args=given.vararg is not None,
        has_kwargs=given.kwarg is not None,
    )


def _decorators(definition: ast.FunctionDef | ast.ClassDef) -> list[str]:
    """Return the last part of each decorator's name."""
    names = []
    for decorator in definition.decorator_list:
        root, rest = split_attribute(getattr(decorator, "func", decorator))
        names.append((root, *rest)[-1])
    return names


def _is_overload(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.FunctionDef) and "overload" in _decorators(statement)
