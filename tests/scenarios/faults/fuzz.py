"""Fuzz one of the parsers with atheris, guided by coverage. It stops at the first finding.

    PYTHONPATH=tests python tests/scenarios/faults/fuzz.py TARGET -max_total_time=300

A parser may refuse its input with its own error, and do nothing else.
"""

import contextlib
import os
import random
import re
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["cudalock"]):
    import cudalock.request.formats.environment_yml  # noqa: F401
    from cudalock.binary.archive import Archive, DamagedFile
    from cudalock.binary.elf import read_dynamic
    from cudalock.binary.fatbin import find_fatbins
    from cudalock.core.findings import CudalockError
    from cudalock.evidence.scan import baseline, scan_whole
    from cudalock.index.metadata import wheel_metadata
    from cudalock.lock.exports.formats import FORMATS, render
    from cudalock.lock.file import dumps, read_lock
    from cudalock.lock.integrity import flaws
    from cudalock.request.digest import input_hash, read_as_written
    from cudalock.request.model import Options
    from cudalock.request.reading import read_request

from binary.sources import Memory, zipped
from support.gpu_wheels import fatbin, library

REQUIREMENTS = f"""--gpu A100 --driver 535
--extra-index-url https://u:p@example.org/simple -f ./wheels
python>=3.10,<3.13
cuda==12.4
torch[opt]==2.4.1+cu121 ; python_version < "3.12" \\
    --hash=sha256:{"0" * 64}
-e git+https://example.org/a.git@main#egg=a&subdirectory=b
b[x] @ file:///tmp/b-1.0-py3-none-any.whl ; os_name == "posix"
conda:forge::cudnn>=9=h1_*
nvcc
--exclude-newer 2024-01-01 --no-binary :all: --platform linux-64 --glibc 2.28
--target laptop --gpu none
"""
ENVIRONMENT = """channels: [conda-forge, nodefaults]
platforms: [linux-64]
variables: {A: b}
dependencies:
  - python=3.11
  - pytorch::pytorch >=2,<3 *cuda*  # [linux and not aarch64]
  - numpy[version='>=1', build=py*]
  - sel(osx): clang
  - pip:
    - a==1 --pre
"""
PYPROJECT = """[project]
name = "me"
requires-python = ">=3.10"
dependencies = ["a>=1", "me[x]; os_name=='posix'"]
optional-dependencies.x = ["b"]
[dependency-groups]
g = [{include-group = "h"}]
[tool.uv]
sources.a = [{index = "i", marker = "os_name=='nt'"}, {git = "https://example.org/a", tag = "1"}]
index = [{name = "i", url = "https://example.org/", explicit = true}]
"""
POETRY = """[tool.poetry.dependencies]
python = "^3.10"
a = {version = "~1.2 || 2.*", extras = ["x"], python = "<3.12", source = "s"}
b = {git = "https://example.org/b", branch = "m"}
[[tool.poetry.source]]
name = "s"
url = "https://example.org/"
"""


def saved(data):
    Path("input").write_bytes(data)
    return Path("input")


def requirements(data):
    with contextlib.suppress(CudalockError):
        read_request([saved(data)], Options())
        input_hash(read_as_written([Path("input")], Options()))


def lock(data):
    try:
        read = read_lock(saved(data))
    except CudalockError:
        return
    assert dumps(read_lock(saved(dumps(read).encode()))) == dumps(read)
    for target in read.targets:
        list(flaws(target))
        for format in FORMATS:
            with contextlib.suppress(CudalockError):
                render(target, format, Path.cwd(), Path.cwd())


def archive(data):
    with contextlib.suppress(DamagedFile):
        wheel_metadata(opened := Archive(Memory(data)))
        for member in opened.members:
            opened.read_text(member)


def elf(data):
    with contextlib.suppress(DamagedFile):
        scan_whole("a.so", [data])
    if dynamic := read_dynamic(str(saved(data))):
        for name in dir(dynamic):
            getattr(dynamic, name)


def fatbins(data):
    with contextlib.suppress(DamagedFile):
        baseline(find_fatbins(data, 0, len(data))[0])


def mutate(data, longest, seed):
    """Changed bytes seldom leave a text valid, so values and lines are swapped as well."""
    chance = random.Random(seed)
    pieces = list(
        re.finditer(rb'"[^"\n]*"|\[[^][\n]*\]|[\w.]+|.*\n', data) if data.isascii() else ()
    )
    pieces += re.finditer(rb"(?m)^.*\n", data) if pieces else ()
    if not pieces or chance.random() < 0.4:
        return atheris.Mutate(data, longest)
    old, new = chance.choice(pieces), chance.choice([chance.choice(pieces)[0], chance.choice(ODD)])
    return (data[: old.start()] + new + data[old.end() :])[:longest]


ODD = rb"""1 -1 1.5 true [] [1] [[]] {} "" "\n" "\u0000" "[" "//[" "~x" 2020-01-01 * ..""".split(
    b" "
)
METADATA = {"a-1.dist-info/METADATA": "Name: a\nVersion: 1\nRequires-Dist: b>1\n", "a.py": ""}
TARGETS = {
    "requirements": (requirements, [REQUIREMENTS, ENVIRONMENT, PYPROJECT, POETRY]),
    "lock": (lock, [(Path(__file__).parents[2] / "lock/version-1.lock").read_text()]),
    "zip": (archive, [zipped(METADATA), zipped(METADATA, 0)]),
    "elf": (elf, [library(fatbin("80"), ("libcudart.so.12",), ("cudaMalloc",))]),
    "fatbin": (fatbins, [fatbin("80 90a", "90") + fatbin("100f")]),
}

if __name__ == "__main__":
    target, seeds = TARGETS[sys.argv[1]]
    findings = f"-artifact_prefix={Path.cwd()}/"
    os.chdir(tempfile.mkdtemp())
    Path("corpus").mkdir()
    for number, seed in enumerate(seeds):
        Path("corpus", str(number)).write_bytes(seed.encode() if isinstance(seed, str) else seed)
    atheris.Setup(
        [sys.argv[0], "corpus", findings, "-timeout=10", *sys.argv[2:]],
        target,
        custom_mutator=mutate,
    )
    atheris.Fuzz()
