"""What a project compiles by itself: at run time, or through a setup.py in one of its folders."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from cudalock.imports.tree import Tree
from cudalock.index.source_metadata import included_by, tree_metadata

_ASIDE = re.compile(r"(?i)(^|/)(tests?|examples?|docs?|benchmarks?)/|(^|/)setup\.py$")
# Each is a call that runs nvcc, with what the same file has to hold for that to be CUDA code.
_CALLS = (
    (
        r"cpp_extension(\.| import .*\b)load(_inline)?\b",
        r"\.cu\b|cuda_sources|extra_cuda|with_cuda",
    ),
    (r"\bSourceModule\(", r"pycuda"),
    (r"""backend *= *['"]nvcc['"]""", r"cupy"),
)
_EXTENSION = re.compile(r"""(?:Extension|make_cuda_ext)\(\s*(?:name *= *)?['"]([\w.]+)""")


class RunTimeCompile(NamedTuple):
    """A call that runs nvcc."""

    path: str
    line: int


class Extension(NamedTuple):
    """A package below the project's top that has CUDA code."""

    folder: str
    modules: frozenset[str]
    """The names under which it, or its compiled parts, may be imported."""


def run_time_compiles(tree: Tree) -> Iterator[RunTimeCompile]:
    """Yield the first call that runs nvcc in each of a project's main files."""
    for path in sorted(file for file in tree.files if file.endswith((".py", ".ipynb"))):
        if _ASIDE.search(path):
            continue
        text = re.sub(r"(?m)^[ \t]*#.*", "", tree.text(path))
        for call, beside in _CALLS:
            match = re.search(call, text)
            # A helper may be given its sources by its callers.
            if match and (re.search(beside, text) or _has_cuda_beside(tree, path)):
                yield RunTimeCompile(path, text.count("\n", 0, match.end()) + 1)
                break


def headers_at_run_time(tree: Tree) -> list[list[str]]:
    """The headers of torch's that are included by the sources which its Python files name."""
    files = []
    for path, _ in run_time_compiles(tree):
        named = set(re.findall(r"""([\w.-]+\.\w+)['"]""", tree.text(path)))
        files += [tree.root / file for file in _code_beside(tree, path) if file.name in named]
    return included_by(files, tree.root)


def own_extensions(tree: Tree) -> Iterator[Extension]:
    """Yield the packages with CUDA code that have a setup.py below the project's top."""
    for path in sorted(file for file in tree.files if file.endswith("/setup.py")):
        folder = str(PurePosixPath(path).parent)
        if not tree.text(path) or _ASIDE.search(f"{folder}/"):
            continue
        metadata = tree_metadata(tree.root / folder)
        if metadata.language == "cuda":
            built = (name.rpartition(".")[2] for name in _EXTENSION.findall(tree.text(path)))
            yield Extension(folder, frozenset({*built, metadata.name.replace("-", "_")} - {""}))


def _has_cuda_beside(tree: Tree, path: str) -> bool:
    return any(file.suffix == ".cu" for file in _code_beside(tree, path))


def _code_beside(tree: Tree, path: str) -> list[PurePosixPath]:
    """The code in a file's folder and below it."""
    prefix = path.removesuffix(PurePosixPath(path).name)
    return [PurePosixPath(file) for file in tree.code.files if file.startswith(prefix)]
