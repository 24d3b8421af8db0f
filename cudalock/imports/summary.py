"""What one module defines and uses, from its source."""

from __future__ import annotations

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from cudalock.imports.table import OLD_PROTOC
from cudalock.imports.uses import (
    ImportedName,
    Use,
    find_uses,
    module_of,
    names_stored_in,
    split_attribute,
)

VERSION = 7  # raise it when the same source would get another summary

# static: it has just the names that it binds. lazy: a hook serves more, which its text lists.
# opaque: it may have any name.
Style = Literal["static", "lazy", "opaque"]

_REPLACES_ITSELF = re.compile(r"modules\[__name__\](\.__class__)? *=[^=]")
# Each of these starts with plain text, which `re` finds many times faster than alternatives.
_BINDS_BY_STRING = (
    r"globals\(\)(?<!\wglobals\(\))\s*(\[|\.update|\.setdefault|\)|,|\n)",
    r"exec\((?<!\wexec\()",
    r"sys\.modules\b",
    r"_getframe\b",
    r"global_enum\b",
)
_OWN_NAMES = (r"locals\(\)(?<!\wlocals\(\))", r"vars\(\)(?<!\wvars\(\))")
_REDIRECTS_IMPORTS = (r"\.modules\b", r"__path__\b", r"meta_path\b", "declare_namespace")
# A function's first lines, and the lines below them that are blank or indented further.
_FUNCTION = re.compile(
    r"(\n( *)def (?!__getattr__)\w+\(.*(?:\n\2[ )].*){0,40}?:)((?:\n(?:\2 .*)?)+)(?=\n|\Z)"
)
_REGISTERED = re.compile(r"""modules(?:\[|\.setdefault\()['"]([\w.]+)['"](?:\] *=[^=]|,)""")


class Summary(NamedTuple):
    """What is known of a module without running it."""

    style: Style = "opaque"
    uses: tuple[Use, ...] = ()
    defines: frozenset[str] = frozenset()
    """Every name that it may bind, under any condition."""
    aliases: tuple[tuple[str, ImportedName], ...] = ()
    stars: tuple[str, ...] = ()
    """The modules from which it may import everything."""
    redirects: bool = False
    """It meddles with the import system, so it may have submodules that are no files."""
    words: frozenset[str] = frozenset()
    quoted: frozenset[str] = frozenset()
    """If it is lazy or redirects: the identifiers in its text, and those that are whole strings."""
    patches: tuple[str, ...] = ()
    """The dotted names that it adds to other modules, or to sys.modules."""
    listed: frozenset[str] = frozenset()
    """The names that are written in its `__all__`."""
    is_list_whole: bool = False
    """`import *` takes only those."""


UNREADABLE = Summary()


def summarize(source: str) -> Summary:
    """Summarize a module. One that cannot be parsed may have any name, and uses nothing."""
    tree = parse(source, with_bodies=False)
    try:
        return UNREADABLE if tree is None else _summary_of(tree, source)
    except (ValueError, RecursionError):
        return UNREADABLE


def parse(source: str, *, with_bodies: bool) -> ast.Module | None:
    """Parse a module, or return None. It is much quicker without the bodies of its functions."""
    source = source.removeprefix("\ufeff")
    with warnings.catch_warnings(), suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        warnings.simplefilter("ignore")  # old code has invalid escapes
        if not with_bodies:
            with suppress(SyntaxError):  # a line of a body was not indented
                return ast.parse(_FUNCTION.sub(_without_body, source))
        return ast.parse(source)
    return None


def _without_body(function: re.Match[str]) -> str:
    head, _, body = function.groups()
    counts = (part.count(quotes) for part in (head, body) for quotes in ('"""', "'''"))
    has_open_string = any(count % 2 for count in counts)
    if has_open_string:
        return function[0]
    return f"{head} pass" + "\n" * body.count("\n")


def _has_any(patterns: Sequence[str], text: str) -> bool:
    return any(re.search(pattern, text) for pattern in patterns)


def _summary_of(tree: ast.Module, source: str) -> Summary:
    statements = list(at_module_level(tree.body))
    bindings: dict[str, set[ImportedName | None]] = defaultdict(set)
    lists = []
    for statement in statements:
        for name, alias in bound_by(statement):
            bindings[name].add(alias)
            if name == "__all__":
                lists.append(statement)
    for names in re.findall(r"\n[ \t]+global ([\w, ]+)", source):
        for name in names.replace(",", " ").split():
            bindings[name].add(None)
    once = {name: next(iter(bound)) for name, bound in bindings.items() if len(bound) == 1}
    aliases = {name: alias for name, alias in once.items() if alias}
    from_imports = (node for node in statements if isinstance(node, ast.ImportFrom))
    style = _style(statements, source, has_hook="__getattr__" in bindings)
    redirects = _has_any(_REDIRECTS_IMPORTS, source)
    text = source if style == "lazy" or redirects else ""
    uses = find_uses(tree, source, aliases)
    if _is_from_old_protoc(source):
        uses.append(Use(1, OLD_PROTOC.name, kind="attribute"))
    withdrawn = _withdrawn(statements) if style == "lazy" else set()
    return Summary(
        style=style,
        uses=tuple(uses),
        defines=frozenset(bindings) - withdrawn,
        aliases=tuple(aliases.items()),
        stars=tuple(module_of(node) for node in from_imports if node.names[0].name == "*"),
        redirects=redirects,
        words=frozenset(re.findall(r"[A-Za-z_]\w*", text)) - withdrawn,
        quoted=frozenset(re.findall(r"""['"]([A-Za-z_]\w*)['"]""", text)) - withdrawn,
        patches=(*_patches(statements, aliases), *_REGISTERED.findall(source)),
        listed=frozenset(text for node in lists for text in _strings_in(node)),
        is_list_whole=source.count("__all__") == 1 and any(map(_is_plain_list, lists)),
    )


def _strings_in(root: ast.AST) -> Iterator[str]:
    for node in ast.walk(root):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def _is_plain_list(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(value=ast.List(items) | ast.Tuple(items)):
            return all(isinstance(item, ast.Constant) for item in items)
    return False


def _withdrawn(statements: Sequence[ast.stmt]) -> set[str]:
    """Return the names that a table of deprecations has with a message and no value, as JAX's."""
    names = set()
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(table)], ast.Dict(keys, values)) if "deprecat" in table:
                for key, value in zip(keys, values, strict=True):
                    match key, value:
                        case ast.Constant(str(name)), ast.Tuple([_, ast.Constant(None)]):
                            names.add(name)
    return names


def _is_from_old_protoc(source: str) -> bool:
    """Before 3.19 protoc's code made its descriptors itself, which protobuf 4 forbids."""
    makes_them = re.search(r"_descriptor\.(Field|EnumValue)Descriptor\(", source)
    return bool(makes_them) and "Generated by the protocol buffer compiler" in source[:1000]


def at_module_level(block: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of a block and of its branches, but not of functions and classes."""
    for statement in block:
        yield statement
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            continue
        branches = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
        for owner in (statement, *branches):
            for part in ("body", "orelse", "finalbody"):
                yield from at_module_level(getattr(owner, part, ()))


def bound_by(statement: ast.stmt) -> Iterator[tuple[str, ImportedName | None]]:
    """Yield each name that a statement binds, with what it imports under that name, if anything."""
    if isinstance(statement, ast.Import):
        for imported in statement.names:
            top = imported.name.partition(".")[0]
            yield imported.asname or top, ImportedName(imported.name if imported.asname else top)
    elif isinstance(statement, ast.ImportFrom):
        for imported in statement.names:
            yield (
                imported.asname or imported.name,
                ImportedName(module_of(statement), imported.name),
            )
    elif isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield statement.name, None
    else:
        for part in ("targets", "target", "items", "name", "test"):
            found = getattr(statement, part, [])
            roots = found if isinstance(found, list) else [found]
            for root in roots:
                for name in names_stored_in(root):
                    yield name, None


def _style(statements: Sequence[ast.stmt], source: str, *, has_hook: bool) -> Style:
    if has_hook or _REPLACES_ITSELF.search(source):
        return "opaque" if any(map(_forwards_any_name, statements)) else "lazy"
    # In a function or a class, these two give that one's own names.
    if _has_any(_OWN_NAMES, source):
        simple = (statement for statement in statements if not hasattr(statement, "body"))
        if _has_any(_OWN_NAMES, " ".join(map(ast.unparse, simple))):
            return "opaque"
    return "opaque" if _has_any(_BINDS_BY_STRING, source) else "static"


def _forwards_any_name(statement: ast.stmt) -> bool:
    """Is it a `__getattr__` that can answer without first testing the name?"""
    if not (isinstance(statement, ast.FunctionDef) and statement.name == "__getattr__"):
        return False
    if "__all__" in ast.unparse(statement):  # it hands its list to a helper, as SciPy's do
        return False
    for step in statement.body:
        match step:
            case ast.If(ast.Compare(ops=[ast.NotIn(), *_]), [*_, ast.Raise()]):
                return False
            case ast.If():
                continue
        if any(isinstance(node, ast.Return) for node in ast.walk(step)):
            return True
    return False


def _patches(statements: Sequence[ast.stmt], aliases: dict[str, ImportedName]) -> Iterator[str]:
    for statement in statements:
        match statement:
            case ast.Assign(targets):
                chains = [split_attribute(target) for target in targets]
            case ast.Expr(ast.Call(ast.Name("setattr"), [owner, ast.Constant(str(name)), _])):
                root, names = split_attribute(owner)
                chains = [(root, (*names, name))]
            case _:
                continue
        for root, names in chains:
            if names and root in aliases:
                yield ".".join(filter(None, [*aliases[root], *names]))
