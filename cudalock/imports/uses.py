"""The imports and module attributes that a module is sure to evaluate when it is loaded."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

Kind = Literal["import", "attribute", "siblings", "computed"]
# A release's version_info is greater than its series, so `>` is `>=` and `<=` is `<`.
_PYTHON_TEST = re.compile(r"sys\.version_info ([<>]=?) \(3, ([0-9]+)\)")
_AVAILABLE = re.compile(r"_?is_(\w+)_available\(\)")
_BACKEND_TEST = re.compile(r"(?i)[\w.]*backend\w*(?:\(\))? == '(?:py)?(torch|tensorflow|jax)'")
_ALWAYS = re.compile(
    r"True|1|not (\w+\.)?TYPE_CHECKING|(six\.)?PY3|sys\.version_info(\[0\]|\.major) (>= 3|== 3|> 2)"
)
_NEVER = re.compile(
    r"False|0|(\w+\.)?TYPE_CHECKING|(six\.)?PY2|sys\.version_info(\[0\]|\.major) (< 3|== 2)"
)


class Call(NamedTuple):
    """The arguments of a call."""

    positional: int
    keywords: tuple[str, ...]
    unpacks: bool
    """It passes more, with `*` or `**`."""


class Use(NamedTuple):
    """`import a.b` has the module a.b. `from a import b` and `a.b` have a, with the name b."""

    line: int
    module: str
    """With leading dots if it is relative. For `siblings`, the ending of their file names.

    For `computed`, a pattern with `*` for what is not known.
    """
    names: tuple[str, ...] = ()
    kind: Kind = "import"
    only_with: tuple[str, ...] = ()
    """It is evaluated only where these top-level modules are installed."""
    pythons: str = ""
    """It is evaluated only on these Pythons, as a specifier."""
    fallback_for: tuple[str, ...] = ()
    """It is evaluated only if this module, or this name in it, cannot be imported."""
    backend: str = ""
    """It is evaluated where this framework is the one that its package works with."""
    call: Call | None = None

    @property
    def is_optional(self) -> bool:
        """Whether it is evaluated only under some condition."""
        return bool(self.only_with or self.pythons or self.fallback_for or self.backend)

    @property
    def top(self) -> str:
        """Its top-level module."""
        return self.module.partition(".")[0]

    @property
    def dotted(self) -> str:
        """Its module and its names, as one dotted name."""
        return ".".join([self.module, *self.names])


class ImportedName(NamedTuple):
    """What an import statement binds to a name."""

    module: str
    name: str | None = None


def module_of(statement: ast.ImportFrom) -> str:
    """Return the module of a `from` import, with its leading dots."""
    return "." * statement.level + (statement.module or "")


def absolute(module: str, package: str) -> str:
    """Resolve a relative module name, as a module of `package` means it."""
    rest = module.lstrip(".")
    level = len(module) - len(rest)
    if not level:
        return module
    base = package.rsplit(".", level - 1)[0]
    return ".".join(filter(None, [base, rest]))


def find_uses(tree: ast.Module, source: str, aliases: Mapping[str, ImportedName]) -> list[Use]:
    """Return the first place of each use. `aliases` has the names that only one import binds."""
    finder = _Finder(source, aliases)
    first: dict[object, Use] = {}
    for use in finder.in_block(tree.body, hidden=()):
        first.setdefault(use._replace(line=0), use)
    return list(first.values())


class _Finder:
    def __init__(self, source: str, aliases: Mapping[str, ImportedName]) -> None:
        self._source = source
        self._aliases = aliases
        self._imported: set[str] = set()
        self._evaluates_annotations = True

    def in_block(self, block: Sequence[ast.stmt], hidden: Collection[str]) -> Iterator[Use]:
        """Yield the uses in a block. `hidden` are the names that a class body binds for itself."""
        for statement in block:
            if isinstance(statement, ast.Raise):
                return
            if isinstance(statement, ast.Import | ast.ImportFrom):
                yield from self._of_import(statement)
            elif isinstance(statement, ast.If):
                yield from self._in_expression(statement.test, hidden)
                yield from self._where_installed(statement.test, statement.body, statement.orelse)
                yield from self._on_some_pythons(statement)
                yield from self._of_taken_branch(statement)
            elif isinstance(statement, ast.Try):
                if not statement.handlers:
                    yield from self.in_block(statement.body, hidden)
                yield from self._of_fallback(statement)
                match statement.body:
                    case [ast.If(test, [ast.Raise()], [])]:  # `else` then runs if it did not raise
                        yield from self._where_installed(test, [], statement.orelse)
            elif isinstance(statement, ast.ClassDef):
                for expression in (*statement.decorator_list, *statement.bases):
                    yield from self._in_expression(expression, hidden)
                yield from self.in_block(statement.body, _bound_in_class(statement))
            else:
                for expression in self._evaluated(statement):
                    yield from self._in_expression(expression, hidden)

    def _of_import(self, statement: ast.Import | ast.ImportFrom) -> Iterator[Use]:
        for imported in statement.names:
            self._imported.add(imported.asname or imported.name.partition(".")[0])
            if getattr(statement, "module", "") == "__future__":
                self._evaluates_annotations &= imported.name != "annotations"
        return uses_of_import(statement)

    def _where_installed(
        self, test: ast.expr, if_true: Sequence[ast.stmt], if_false: Sequence[ast.stmt]
    ) -> Iterator[Use]:
        """What stands under `if is_torch_available():` runs wherever torch is installed."""
        branch = if_true
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test = test.operand
            branch = if_false
        parts = [test]
        if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
            parts = test.values
        asked = [_AVAILABLE.fullmatch(ast.unparse(part)) for part in parts]
        if all(asked):
            modules = tuple(match[1] for match in asked if match)
            for use in _Finder(self._source, {}).in_block(branch, ()):
                yield use._replace(only_with=(*modules, *use.only_with))

    def _on_some_pythons(self, statement: ast.If) -> Iterator[Use]:
        if match := _PYTHON_TEST.fullmatch(ast.unparse(statement.test)):
            early = statement.body
            late = statement.orelse
            if match[1][0] == ">":
                early, late = late, early
            for bound, branch in ((f"<3.{match[2]}", early), (f">=3.{match[2]}", late)):
                for use in _Finder(self._source, {}).in_block(branch, ()):
                    yield use._replace(pythons=f"{use.pythons},{bound}".lstrip(","))

    def _of_taken_branch(self, statement: ast.If) -> Iterator[Use]:
        """Yield the uses of a branch that is always taken, or is with one framework."""
        test = ast.unparse(statement.test)
        finder = _Finder(self._source, {})
        if _ALWAYS.fullmatch(test):
            yield from finder.in_block(statement.body, ())
        elif _NEVER.fullmatch(test):
            yield from finder.in_block(statement.orelse, ())
        elif match := _BACKEND_TEST.fullmatch(test):
            for use in finder.in_block(statement.body, ()):
                yield use._replace(backend=match[1].lower())

    def _of_fallback(self, statement: ast.Try) -> Iterator[Use]:
        """One import that is tried, and another in its place."""
        match statement.body, statement.handlers:
            case [ast.Import() | ast.ImportFrom() as first], [ast.ExceptHandler(body=[second])]:
                finder = _Finder(self._source, {})
                tried = list(finder.in_block([first], ()))
                if len(tried) == 1 and tried[0].top:
                    for use in finder.in_block([second], ()):
                        yield use._replace(fallback_for=(tried[0].module, *tried[0].names))

    def _evaluated(self, statement: ast.stmt) -> list[ast.expr]:
        """The expressions that a statement evaluates, whatever else happens."""
        parts: list[ast.expr | None] = []
        annotations: list[ast.expr | None] = []
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            given = statement.args
            parts = [*statement.decorator_list, *given.defaults, *given.kw_defaults]
            arguments = (*given.posonlyargs, *given.args, *given.kwonlyargs)
            annotations = [statement.returns, *(argument.annotation for argument in arguments)]
        elif isinstance(statement, ast.AnnAssign):
            parts = [statement.value]
            annotations = [statement.annotation]
        elif isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr):
            parts = [statement.value]
        elif isinstance(statement, ast.For):
            parts = [statement.iter]
        if self._evaluates_annotations:
            parts += annotations
        return list(filter(None, parts))

    def _in_expression(self, expression: ast.expr, hidden: Collection[str]) -> Iterator[Use]:
        waiting: list[ast.AST] = [expression]
        while waiting:
            node = waiting.pop()
            if isinstance(node, ast.Attribute) and (use := self._of_attribute(node, hidden)):
                yield use
            elif isinstance(node, ast.IfExp):
                waiting.append(node.test)
            elif isinstance(node, ast.BoolOp):
                waiting.append(node.values[0])
            elif isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
                waiting.append(node.generators[0].iter)
                yield from self._of_plugin_scan(node)
            elif not isinstance(node, ast.Lambda | ast.Constant | ast.Name):
                waiting += ast.iter_child_nodes(node)
                match imported_by_call(node):
                    case ast.Constant(str(name)) if name[:1].isalpha():
                        yield Use(expression.lineno, name)

    def _of_attribute(self, node: ast.Attribute, hidden: Collection[str]) -> Use | None:
        root, names = split_attribute(node)
        if root in hidden or root not in self._imported or root not in self._aliases:
            return None
        alias = self._aliases[root]
        if alias.name:
            names = (alias.name, *names)
        return Use(node.lineno, alias.module, names, "attribute")

    def _of_plugin_scan(self, node: ast.expr) -> Iterator[Use]:
        """A registry fills itself by importing each file beside it whose name ends in some way."""
        if not isinstance(node, ast.ListComp):
            return
        if isinstance(imported_by_call(node.elt), ast.JoinedStr):
            endings = re.findall(r"""endswith\(['"](\w+\.py)['"]\)""", self._source)
            if len(endings) == 1 and not node.generators[0].ifs:
                yield Use(node.lineno, endings[0], kind="siblings")


def split_attribute(node: ast.expr) -> tuple[str, tuple[str, ...]]:
    """`a.b.c` as a and (b, c). The first is empty if the chain does not start at a name."""
    names: list[str] = []
    while isinstance(node, ast.Attribute):
        names.insert(0, node.attr)
        node = node.value
    root = node.id if isinstance(node, ast.Name) else ""
    return root, tuple(names)


def uses_of_import(statement: ast.Import | ast.ImportFrom) -> Iterator[Use]:
    """Yield a use for each name in an import statement."""
    for imported in statement.names:
        if isinstance(statement, ast.Import):
            yield Use(statement.lineno, imported.name)
        elif statement.module != "__future__":
            names = () if imported.name == "*" else (imported.name,)
            yield Use(statement.lineno, module_of(statement), names)


def imported_by_call(node: ast.AST) -> ast.expr | None:
    """Return the name that is given to `import_module` or `__import__`, if this calls one."""
    if not (isinstance(node, ast.Call) and node.args):
        return None
    root, names = split_attribute(node.func)
    return node.args[0] if (root, *names)[-1] in ("import_module", "__import__") else None


def names_stored_in(root: ast.AST) -> Iterator[str]:
    """Yield the plain names that a statement or an expression assigns to."""
    for node in ast.walk(root):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _bound_in_class(definition: ast.ClassDef) -> set[str]:
    names = set()
    for statement in definition.body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(statement.name)
        else:
            names.update(names_stored_in(statement))
    return names
