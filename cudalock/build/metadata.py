"""Learning a source package's requirements by running its build backend."""

from __future__ import annotations

import json
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from cudalock.build.interpreters import find_interpreter
from cudalock.build.logs import build_failure
from cudalock.build.uv_settings import uv_command, uv_environment
from cudalock.core.redaction import redact
from cudalock.cuda.values import PythonVersion
from cudalock.files.storage import cache_dir, parse_toml, writable
from cudalock.index.metadata import Metadata, parse_metadata
from cudalock.index.sources import Sources
from cudalock.system import children
from cudalock.system.layout import python_path
from cudalock.system.process import user_id

# setuptools 81 warns of, and later releases drop, the pkg_resources that old scripts import.
_LEGACY = {
    "requires": ["setuptools<81", "wheel"],
    "build-backend": "setuptools.build_meta:__legacy__",
}
# What it takes to start programs, to reach an index, and to find compilers and libraries.
_NEEDED = re.compile(
    r"(?i)PATH|HOME|USER(NAME|PROFILE)?|LOGNAME|SHELL|TERM|TZ|LANG(UAGE)?|LC_\w+|TE?MP(DIR)?"
    r"|XDG_\w+|SYSTEM(ROOT|DRIVE)|WINDIR|COMSPEC|PATHEXT|(LOCAL)?APPDATA|PROGRAM\w+(\(X86\))?"
    r"|PROCESSOR_\w+|INCLUDE|LIB|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|\w+_PROXY|UV_\w+|PYTHON\w+"
    r"|CC|CXX|FC|CPATH|\w*FLAGS|CMAKE_\w+|\w+_(PATH|HOME|ROOT|DIR|ARCH_LIST)|CUDAARCHS|SDKROOT"
    r"|\w+_VERSION(_FOR_\w+)?"
)
_SECRET_NAME = re.compile(r"(?i)token|secret|pass|key|pin|auth|cred|private|client_cert")
# A setup.py often lists other requirements under a switch such as BUILD_OPS=1.
_SWITCH = re.compile(r"(?i)[0-9]{0,3}|true|false|yes|no|on|off|cpu|cuda|gpu")


def build_metadata(
    folder: Path, label: str, known: Metadata, python: PythonVersion, sources: Sources
) -> Metadata:
    """Ask a source package's build backend for its metadata.

    `folder` is a copy that may be written to. `known` is what was read without running it.
    """
    system = {**_LEGACY, **_build_system(folder)}
    interpreter = find_interpreter(PythonVersion(*python.series))
    name = re.sub(r"[^A-Za-z0-9.]+", "-", label)[-60:].strip(".-")
    log = writable(cache_dir() / "logs") / f"{name}-metadata-{user_id()}.log"
    with tempfile.TemporaryDirectory() as scratch, log.open("wb") as output:
        venv = Path(scratch, "venv")
        env = uv_environment(sources)

        def run(*command: str | Path) -> None:
            status, _ = children.run(command, folder, _without_secrets(env), output)
            if status:
                raise build_failure(f"{label} did not tell its requirements", log)

        def install(requirements: Iterable[str]) -> None:
            """Install build requirements. uv gets an index's login only if it builds nothing."""
            # uv would fill in the variables of an address.
            needed = [text.replace("${", "$%7B") for text in requirements]
            command = [*uv_command(), "pip", "install", "--python", str(venv)]
            status, _ = children.run([*command, "--no-build", "--", *needed], folder, env, output)
            if status:
                run(*command, "--", *needed)

        def ask(what: str, requires: Iterable[str]) -> None:
            if needed := [text for text in requires if not re.match(r"torch\b(?![-_])", text)]:
                install(needed)
            job = {
                "backend": system["build-backend"],
                "backend_path": system.get("backend-path", []),
                "ask": what,
                "output": scratch,
            }
            run(python_path(venv), Path(__file__).with_name("metadata_hook.py"), json.dumps(job))

        base = interpreter.path if interpreter else sys.executable
        run(*uv_command(), "venv", "--no-project", "--python", base, venv)
        ask("requires", system["requires"])
        more = json.loads(Path(scratch, "requires.json").read_text())
        ask("metadata", more)
        built = parse_metadata(_metadata_text(Path(scratch)))
    return known._replace(
        name=built.name,
        version=built.version,
        requires=built.requires,
        extras=built.extras,
        requires_python=built.requires_python,
        build_requires=list(dict.fromkeys([*known.build_requires, *more])),
        certain=True,
        was_built=True,
    )


def _build_system(folder: Path) -> dict[str, Sequence[str]]:
    try:
        return dict(parse_toml((folder / "pyproject.toml").read_text("utf-8-sig"))["build-system"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _metadata_text(output: Path) -> str:
    for path in output.glob("*.dist-info/METADATA"):
        return path.read_text("utf-8", errors="replace")
    with zipfile.ZipFile(next(output.glob("*.whl"))) as wheel:  # a backend with no cheaper way
        name = next(filter(re.compile(r"[^/]+\.dist-info/METADATA").fullmatch, wheel.namelist()))
        return wheel.read(name).decode(errors="replace")


def _without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    """Keep the variables that a build needs, and switches. Addresses lose their logins."""
    return {
        name: redact(value) if "://" in value else value
        for name, value in env.items()
        if (_NEEDED.fullmatch(name) or _SWITCH.fullmatch(value)) and not _SECRET_NAME.search(name)
    }
