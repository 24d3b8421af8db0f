"""The uses that a module may evaluate: in its functions and branches too, but under no guard.

A guard is a `try` that catches the failure, or a test of a version, a platform or a name.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cudalock.imports.summary import at_module_level, bound_by, parse
from cudalock.imports.uses import (
    Call,
    ImportedName,
    Use,
    imported_by_call,
    split_attribute,
    uses_of_import,
)

MAIN = "__main__"
_GUARD = re.compile(
    r"(?i:version|(?<![a-z])ver(?![a-z])|(?<!\.is_)available|installed|imported|legacy|platform)"
    r"|hasattr|getattr|callable|find_spec|signature|\bdir\(|__dict__|sys\.modules|os\.name"
    r"|TYPE_CHECKING|\b_*(?i:has|have|is_(?:torch|tf|py|win|mac|old|new))_?\w*|\b_*[A-Z][A-Z_]*[0-9]\w*"
    r"|(?i:torch|tf|py|np|numpy)_?[0-9]|^(False|0)$"
)
_PROBE = re.compile(r"(?i)version|hasattr|find_spec|signature|(?<!\.is_)available")
_CATCHES = re.compile(r"\b(Base)?Exception\b|(Import|ModuleNotFound|Attribute|Type)Error")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_PLACEHOLDER = re.compile(r"%s|\{\w*\}")

_Aliases = Mapping[str, ImportedName | None]


class OwnedUse(NamedTuple):
    """A use, with the part of its module that has to run for it to be evaluated."""

    owner: str
    """A top-level function or class without a decorator, or MAIN. Empty for all else."""
    use: Use


def find_deferred_uses(source: str) -> list[OwnedUse]:
    """Return each unguarded import, attribute of an import, and call of one."""
    tree = parse(source, with_bodies=True)
    if tree is None:
        return []
    try:
        return list(dict.fromkeys(_Finder(tree, source).in_module()))
    except RecursionError:
        return []


class _Finder:
    def __init__(self, tree: ast.Module, source: str) -> None:
        self._tree = tree
        self._lines = source.split("\n")
        self._flags: set[str] = set()
        """The names whose value tells how a guard came out."""
        self._values: dict[str, ast.expr] = {}
        """What each plain name was last given."""

    def in_module(self) -> Iterator[OwnedUse]:
        aliases = self._scope(self._tree.body, {})
        for statement in self._tree.body:
            for use in self._in_node(statement, aliases):
                yield OwnedUse(_owner(statement), use)

    def _scope(self, block: Sequence[ast.stmt], outer: _Aliases) -> _Aliases:
        """Return the names of a scope. One that anything but a single import binds has None."""
        bindings: dict[str, set[ImportedName | None]] = defaultdict(set)
        for statement in at_module_level(block):
            for name, alias in bound_by(statement):
                bindings[name].add(alias)
            if isinstance(statement, ast.Try) and _has_import(statement.body):
                for handler in statement.handlers:
                    for inner in at_module_level(handler.body):
                        self._flags.update(name for name, _ in bound_by(inner))
        own = {name: bound.pop() if len(bound) == 1 else None for name, bound in bindings.items()}
        return {**outer, **own}

    def _is_guard(self, test: ast.expr) -> bool:
        text = re.sub(r"'[^']*'", "", ast.unparse(test))
        return bool(_GUARD.search(text)) or not self._flags.isdisjoint(re.findall(r"\w+", text))

    def _in_block(self, block: Sequence[ast.AST], aliases: _Aliases) -> Iterator[Use]:
        for node in block:
            yield from self._in_node(node, aliases)
            if isinstance(node, ast.Return | ast.Raise) or self._may_leave_at_guard(node):
                return

    def _may_leave_at_guard(self, node: ast.AST) -> bool:
        """Tell whether what follows a statement is the other side of a guard."""
        if isinstance(node, ast.If):
            leaves = isinstance(node.body[-1], ast.Return | ast.Continue)
            return leaves and self._is_guard(node.test)
        if isinstance(node, ast.Try) and any(map(_catches, node.handlers)):
            return isinstance(node.body[-1], ast.Return) or _has_import(node.body)
        return False

    def _in_node(self, node: ast.AST, aliases: _Aliases) -> Iterator[Use]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from uses_of_import(node)
        elif isinstance(node, ast.Name | ast.Constant):
            return
        elif isinstance(node, ast.Attribute) and split_attribute(node)[0]:
            target = node if isinstance(node.ctx, ast.Load) else node.value
            yield from _of_name(target, aliases, call=None)
        elif isinstance(node, ast.Call):
            yield from self._in_call(node, aliases)
        elif isinstance(node, _FUNCTIONS):
            yield from self._in_function(node, aliases)
        elif isinstance(node, ast.ClassDef):
            # The names of a class's body do not reach into its methods.
            inner = self._scope(node.body, aliases)
            yield from self._in_block([*node.decorator_list, *node.bases], aliases)
            for statement in node.body:
                is_method = isinstance(statement, _FUNCTIONS)
                yield from self._in_node(statement, aliases if is_method else inner)
        elif isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            targets = (name for loop in node.generators for name in ast.walk(loop.target))
            hidden = dict.fromkeys(name.id for name in targets if isinstance(name, ast.Name))
            yield from self._in_block(list(ast.iter_child_nodes(node)), {**aliases, **hidden})
        else:
            for block in self._unguarded_parts(node):
                yield from self._in_block(block, aliases)

    def _unguarded_parts(self, node: ast.AST) -> list[Sequence[ast.AST]]:
        match node:
            case ast.If(test) | ast.IfExp(test) if self._is_guard(test):
                return []
            case ast.BoolOp(values=values) if any(map(self._is_guard, values[:-1])):
                return []
            case ast.Try(handlers=handlers) if any(map(_catches, handlers)):
                return [node.finalbody]
            case ast.With(items) if any("suppress(" in ast.unparse(item) for item in items):
                return []
            case ast.AnnAssign(value=value):
                return [[value]] if value else []
            case ast.Assign([ast.Name(name)], value):
                self._values[name] = value
                is_test = isinstance(value, ast.Compare | ast.BoolOp | ast.Call | ast.UnaryOp)
                text = " ".join(self._lines[value.lineno - 1 : value.end_lineno])
                if is_test and _PROBE.search(text):
                    self._flags.add(name)
        parts: list[Sequence[ast.AST]] = []
        for _, field in ast.iter_fields(node):
            children = field if isinstance(field, list) else [field]
            parts.append([child for child in children if isinstance(child, ast.AST)])
        return parts

    def _in_function(
        self, function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, aliases: _Aliases
    ) -> Iterator[Use]:
        given = function.args
        yield from self._in_block([*given.defaults, *filter(None, given.kw_defaults)], aliases)
        parameters = (node.arg for node in ast.walk(given) if isinstance(node, ast.arg))
        inner = {**aliases, **dict.fromkeys(parameters)}
        if isinstance(function, ast.Lambda):
            yield from self._in_node(function.body, inner)
        else:
            yield from self._in_block(function.decorator_list, aliases)
            yield from self._in_block(function.body, self._scope(function.body, inner))

    def _in_call(self, node: ast.Call, aliases: _Aliases) -> Iterator[Use]:
        if name := imported_by_call(node):
            pattern = re.sub(r"\*+", "*", self._pattern(name, depth=0))
            is_plain = re.fullmatch(r"[\w.]+", pattern) is not None
            yield Use(node.lineno, pattern, kind="import" if is_plain else "computed")
        if split_attribute(node.func)[0]:
            plain = [argument for argument in node.args if not isinstance(argument, ast.Starred)]
            keywords = tuple(keyword.arg for keyword in node.keywords if keyword.arg)
            unpacks = len(plain) + len(keywords) < len(node.args) + len(node.keywords)
            yield from _of_name(node.func, aliases, Call(len(plain), keywords, unpacks))
        else:
            yield from self._in_node(node.func, aliases)
        yield from self._in_block([*node.args, *node.keywords], aliases)

    def _pattern(self, node: ast.expr, depth: int) -> str:
        """Return the text that an expression gives, with `*` for each part that is computed."""
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.JoinedStr(values):
                return "".join(self._pattern(value, depth=1) for value in values)
            case ast.BinOp(left, ast.Add(), right):
                return self._pattern(left, depth=1) + self._pattern(right, depth=1)
            case ast.BinOp(ast.Constant(str(text)), ast.Mod()):
                return _PLACEHOLDER.sub("*", text)
            case ast.Call(ast.Attribute(ast.Constant(str(text)), "format")):
                return _PLACEHOLDER.sub("*", text)
            case ast.Name(name) if depth == 0 and name in self._values:
                # A plain text may be one of several that the name is given.
                value = self._values[name]
                return "*" if isinstance(value, ast.Constant) else self._pattern(value, depth=1)
        return "*"


def _of_name(node: ast.expr, aliases: _Aliases, call: Call | None) -> Iterator[Use]:
    root, names = split_attribute(node)
    if alias := aliases.get(root):
        if alias.name:
            names = (alias.name, *names)
        if names:
            yield Use(node.lineno, alias.module, names, "attribute", call=call)


def _catches(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or _CATCHES.search(ast.unparse(handler.type)) is not None


def _has_import(block: Sequence[ast.stmt]) -> bool:
    return any(isinstance(statement, ast.Import | ast.ImportFrom) for statement in block)


def _owner(statement: ast.stmt) -> str:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return "" if statement.decorator_list else statement.name
    if isinstance(statement, ast.If) and MAIN in ast.unparse(statement.test):
        return MAIN
    return ""
