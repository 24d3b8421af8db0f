"""What an sdist or a source folder declares, read without running any of its code."""

from __future__ import annotations

import ast
import configparser
import os
import re
import tarfile
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from cudalock.binary.archive import MAX_TEXT, DamagedFile
from cudalock.files.storage import parse_toml
from cudalock.index.metadata import Metadata, parse_metadata
from cudalock.index.trees import NATIVE_SUFFIXES, PROJECT_FILES, find_code

SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp")
_MAX_SDIST_MEMBERS = 500_000
_MAX_SDIST_BYTES = 8 << 30
_SDIST_TEXT = re.compile(
    r"([^/]+/)?(PKG-INFO|pyproject\.toml|setup\.py|setup\.cfg|(?:[^/]+/)?[^/]+\.egg-info/[\w.-]+)"
    rf"|.*({'|'.join(map(re.escape, SOURCE_SUFFIXES))})"
)
# Sources that a build for CUDA on Linux usually leaves alone.
_NOT_COMPILED = re.compile(
    r"(?i)(^|/)(third.?party|3rdparty|external|examples?|tests?|benchmarks?|docs?|legacy|parrots"
    r"|hip|rocm|mps|mlu|npu|musa|xpu|\w*_(hip|rocm|ck))/"
)
_SAMPLES = re.compile(r"[^/]+/(examples?|tests?|docs?|benchmarks?)/")
_UNKNOWN = Metadata("", [], [], None, mentions_gpu=False, certain=False)

_WANTED = ("name", "version", "install_requires", "extras_require", "python_requires")
_COMMENT = re.compile(r"/\*.*?\*/", re.S)
_DIRECTIVE = re.compile(r"(?m)^[ \t]*#[ \t]*(\w+)(.*)")
_OF_TORCH = re.compile(r"""\s*[<"]((?:TH|THC|THCUNN|ATen|c10|torch)/[\w/.-]+)[>"]""")
# Conditions that hold in a build with CUDA, and include guards.
_HOLDS = re.compile(
    r"ifndef \w*_(H|CUH|HPP)_*|if(def | defined\W*)(WITH_CUDA|USE_CUDA|__CUDACC__)\W*"
)


def sdist_metadata(stream: IO[bytes], filename: str) -> Metadata:
    """Read an sdist's PKG-INFO. If that lists no requirements, its egg-info or build files may."""
    texts: dict[str, str] = {}
    suffixes = set()
    includes = []
    try:
        for name, text in _sdist_members(stream, filename):
            if not _SAMPLES.match(name):
                suffixes.add(os.path.splitext(name)[1])
            if text is not None and name.endswith(SOURCE_SUFFIXES):
                includes += _includes([(name.split("/", 1)[-1], text)])
            elif text is not None:
                texts.setdefault(re.sub(r".*\.egg-info/", "egg/", name.split("/", 1)[-1]), text)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise DamagedFile(str(error)) from None
    if "PKG-INFO" not in texts:
        return _with_build_facts(_declared(texts), texts, suffixes, includes)
    metadata = _with_build_facts(parse_metadata(texts["PKG-INFO"]), texts, suffixes, includes)
    if metadata.requires:
        return metadata
    if "egg/requires.txt" in texts:
        return metadata._replace(requires=list(_egg_requirements(texts["egg/requires.txt"])))
    declared = _declared(texts, version=metadata.version)
    if declared.certain:
        return metadata._replace(requires=declared.requires)
    scripts = texts.get("setup.py", "") + texts.get("setup.cfg", "")
    return metadata._replace(certain="egg/PKG-INFO" in texts or "install_requires" not in scripts)


def tree_metadata(
    folder: Path, edits: Mapping[Path, str] | None = None, version: str = ""
) -> Metadata:
    """Read what a source folder declares. An egg-info folder in it may be stale, and is not read.

    `edits` are unsaved texts, by real path. `version` takes the place of the folder's own.
    """
    texts = _build_texts(folder)
    for path, text in (edits or {}).items():
        if path.name in PROJECT_FILES and path.parent == folder.resolve():
            texts[path.name] = text
    compiles = "ext_modules" in texts.get("setup.py", "") or "setup.py" not in texts
    files = [folder / path for path in find_code(folder).files] if compiles else []
    suffixes = {path.suffix for path in files}
    return _with_build_facts(_declared(texts, version), texts, suffixes, included_by(files, folder))


def included_by(files: Iterable[Path], folder: Path) -> list[list[str]]:
    """Return the headers of torch's that the C++ and CUDA sources among some files include."""
    sources = (file for file in files if file.suffix in SOURCE_SUFFIXES and os.path.isfile(file))
    return _includes(
        (path.relative_to(folder).as_posix(), path.read_text("utf-8", errors="replace"))
        for path in sorted(sources)
        if path.stat().st_size < MAX_TEXT
    )


def _includes(sources: Iterable[tuple[str, str]]) -> list[list[str]]:
    return _torch_includes((path, text) for path, text in sources if not _NOT_COMPILED.search(path))


def listed_requirements(folder: Path) -> list[str]:
    """Return what setup.py or setup.cfg lists outright, even if it computes other values."""
    return _strings(_from_setuptools(_build_texts(folder)).get("install_requires")) or []


def _build_texts(folder: Path) -> dict[str, str]:
    paths = (folder / name for name in PROJECT_FILES)
    return {
        path.name: path.read_text("utf-8-sig", errors="replace") for path in paths if path.is_file()
    }


def _with_build_facts(
    metadata: Metadata, texts: dict[str, str], suffixes: set[str], includes: Sequence[Sequence[str]]
) -> Metadata:
    script = texts.get("setup.py", "")
    pyproject = texts.get("pyproject.toml", "")
    declared = _strings(_table(pyproject, "build-system").get("requires"))
    requires = list(declared or [])
    requires += _strings(setup_arguments(script).get("setup_requires")) or []
    language = "compiled" if suffixes & set(NATIVE_SUFFIXES) else "python"
    # Many projects carry .cu files that their own build never touches.
    driven = script + pyproject
    if suffixes & {".cu", ".cuh"} and re.search(r"(?i)cuda|nvcc|cmake|scikit.build|meson", driven):
        language = "cuda"
    if "wheel_stub" in pyproject:  # NVIDIA's way to point at its own index
        language = "stub"
    imported = re.search(r"(?m)^\s*(import|from) torch\b", script)
    is_required = any(re.match(r"torch\b(?![-_])", line) for line in requires)
    standards = re.findall(r"std=(?:c|gnu)\+\+([12][0-9])", script)
    return metadata._replace(
        language=language,
        build_requires=requires,
        has_build_system=declared is not None,
        torch_headers=list(
            {header: [header, place] for header, place in reversed(includes)}.values()
        ),
        builds_with_torch=bool(imported or is_required),
        cxx_standard=max(map(int, standards), default=None),
    )


def _declared(texts: dict[str, str], version: str = "") -> Metadata:
    """Read the build files alone. It is not `certain` if they leave anything to be computed."""
    fields = _from_setuptools(texts)
    project = _table(texts.get("pyproject.toml", ""), "project")
    if project:
        dynamic = project.get("dynamic", [])
        for key, own in (
            ("install_requires", "dependencies"),
            ("extras_require", "optional-dependencies"),
        ):
            fields[key] = (fields.get(key) or None) if own in dynamic else project.get(own, {})
        fields |= {key: project[key] for key in ("name", "version") if key in project}
        fields["python_requires"] = project.get("requires-python")
    name = fields.get("name")
    version = version or fields.get("version") or ""
    requires = _strings(fields.get("install_requires", []))
    extras = fields.get("extras_require", {})
    known = _UNKNOWN._replace(name=name if isinstance(name, str) else "")
    if not (known.name and isinstance(version, str) and version and isinstance(extras, dict)):
        return known
    optional = [_strings(lines) for lines in extras.values()]
    if requires is None or None in optional or any(":" in str(extra) for extra in extras):
        return known
    for extra, lines in zip(extras, optional, strict=True):
        requires += [_with_markers(line, f'extra == "{extra}"') for line in lines or ()]
    python = fields.get("python_requires")
    return known._replace(
        version=version,
        requires=requires,
        extras=list(map(str, extras)),
        requires_python=python if isinstance(python, str) else None,
        certain=True,
    )


def _from_setuptools(texts: dict[str, str]) -> dict[str, Any]:
    """Return the fields of setup.cfg and setup.py. A value is None where it is computed."""
    config = configparser.ConfigParser(interpolation=None)
    try:
        config.read_string(texts.get("setup.cfg", ""))
    except configparser.Error:
        return {"install_requires": None}
    places = {"name": "metadata", "version": "metadata"}
    places |= {"install_requires": "options", "python_requires": "options"}
    fields: dict[str, Any] = {
        key: None if re.match("attr:|file:", value) else value
        for key, section in places.items()
        if (value := config.get(section, key, fallback="").strip())
    }
    if config.has_section("options.extras_require"):
        fields["extras_require"] = dict(config["options.extras_require"])
    if "setup.py" in texts:
        fields |= setup_arguments(texts["setup.py"])
        if "setup(" in texts["setup.py"]:
            fields.setdefault("version", "0.0.0")  # as setuptools has it
    return fields


def _strings(value: object) -> list[str] | None:
    """Return the requirements in a list or a text, less comments. None if it is neither."""
    if isinstance(value, str):
        value = value.splitlines()
    if not isinstance(value, list | tuple | dict):
        return None
    if not all(isinstance(line, str) for line in value):
        return None
    lines = (line.partition(" #")[0].strip() for line in value)
    return [line for line in lines if line and not line.startswith("#")]


def _table(pyproject: str, name: str) -> dict[str, Any]:
    try:
        found = parse_toml(pyproject).get(name)
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def _sdist_members(stream: IO[bytes], filename: str) -> Iterator[tuple[str, str | None]]:
    if filename.endswith(".zip"):
        with zipfile.ZipFile(stream) as zipped:
            for info in zipped.infolist():
                wanted = _SDIST_TEXT.fullmatch(info.filename) and info.file_size < MAX_TEXT
                yield info.filename, zipped.read(info).decode(errors="replace") if wanted else None
        return
    with tarfile.open(fileobj=stream, mode="r|*") as tar:
        for count, member in enumerate(tar):
            if count > _MAX_SDIST_MEMBERS or member.offset_data + member.size > _MAX_SDIST_BYTES:
                raise DamagedFile("it unpacks to too much")
            name = member.name.removeprefix("./")
            small = member.isfile() and member.size < MAX_TEXT and _SDIST_TEXT.fullmatch(name)
            content = tar.extractfile(member) if small else None
            yield name, content.read().decode(errors="replace") if content else None


def _egg_requirements(text: str) -> Iterator[str]:
    """Read the requirements in an egg-info.

    requires.txt has sections such as [extra], [:marker] and [extra:marker].
    """
    extra = marker = ""
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
        else:
            yield _with_markers(line, marker, extra and f'extra == "{extra}"')


def _with_markers(requirement: str, *markers: str) -> str:
    requirement, _, own = requirement.partition(";")
    joined = " and ".join(f"({marker})" for marker in (own.strip(), *markers) if marker)
    return f"{requirement} ; {joined}" if joined else requirement


_COMPUTED: dict[str, Any] = {"version": None, "install_requires": None}


def setup_arguments(script: str) -> dict[str, Any]:
    """Return the arguments of a setup.py's call, without running it.

    A value is None where only running the script would tell it.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # old scripts have invalid escapes
            tree = ast.parse(script)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return dict(_COMPUTED)
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and _is_setup(node.func)]
    if len(calls) != 1:
        return dict(_COMPUTED)
    given = {keyword.arg: keyword.value for keyword in calls[0].keywords}
    constants = _constants(tree)
    found = {
        key: _value(given[key], constants) for key in (*_WANTED, "setup_requires") if key in given
    }
    indirect = given.keys() & {None, "use_scm_version", "pbr"}
    return {**_COMPUTED, **found} if indirect else found


def _is_setup(node: ast.expr) -> bool:
    return getattr(node, "id", None) == "setup" or getattr(node, "attr", None) == "setup"


def _constants(tree: ast.Module) -> dict[str, ast.expr]:
    """Top-level names that are assigned once, and that nothing could change afterwards."""
    touched = Counter[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            touched[node.id] += 1
        elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.value, ast.Name):
            touched[node.value.id] += 1
        elif isinstance(node, ast.Call):
            touched.update(argument.id for argument in node.args if isinstance(argument, ast.Name))
    assignments = (node for node in tree.body if isinstance(node, ast.Assign))
    return {
        target.id: node.value
        for node in assignments
        for target in node.targets
        if isinstance(target, ast.Name) and touched[target.id] == 1
    }


def _value(node: ast.expr, constants: dict[str, ast.expr]) -> Any:
    if isinstance(node, ast.Name):
        node = constants.get(node.id, node)
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        return None


def _torch_includes(sources: Iterable[tuple[str, str]]) -> list[list[str]]:
    """Return each header with the first file and line that has it, given paths and texts."""
    first: dict[str, str] = {}
    for path, text in sources:
        for header, line in _unconditional(text):
            first.setdefault(header, f"{path}:{line}")
    return [[header, place] for header, place in sorted(first.items())]


def _unconditional(text: str) -> Iterator[tuple[str, int]]:
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    holding: list[bool] = []
    for match in _DIRECTIVE.finditer(text):
        word, rest = match.groups()
        if word.startswith("if"):
            holding.append(_HOLDS.fullmatch(f"{word} {rest.strip()}") is not None)
        elif word.startswith("el") and holding:
            holding[-1] = False
        elif word == "endif" and holding:
            holding.pop()
        elif word == "include" and all(holding) and (header := _OF_TORCH.match(rest)):
            yield header[1], text.count("\n", 0, match.start()) + 1
