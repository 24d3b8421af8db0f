import json
import subprocess
import sys

import pytest

from cudalock.cuda.values import PythonVersion
from cudalock.installed.environment import InstalledEnvironment
from cudalock.system import layout


@pytest.fixture
def environment(tmp_path):
    site = tmp_path / layout.site_path(tmp_path, 3, 12)
    site.mkdir(parents=True)
    return InstalledEnvironment(
        root=tmp_path,
        prefix=tmp_path,
        python=tmp_path / "python",
        version=PythonVersion(3, 12),
        sites=(site,),
        is_locked=False,
    )


def add_wheel(environment, name, files, installer="pip"):
    """Install files, each given with its hash, and return all that the package has."""
    info = environment.site / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "INSTALLER").write_text(installer)
    (info / "RECORD").write_text("".join(f"{file},{digest},0\n" for file, digest in files.items()))
    for file in files:
        (environment.site / file).parent.mkdir(parents=True, exist_ok=True)
        (environment.site / file).touch()
    return [*files, f"{info.name}/METADATA"]


def add_conda_record(environment, name, files):
    paths = [(environment.site / file).relative_to(environment.root).as_posix() for file in files]
    record = {"name": name, "version": "1.0", "build": "0", "files": paths}
    (environment.root / "conda-meta").mkdir(exist_ok=True)
    (environment.root / "conda-meta" / f"{name}-1.0-0.json").write_text(json.dumps(record))


def test_a_conda_package_is_listed_once_and_is_known_by_its_python_name(environment):
    add_wheel(environment, "plain", {})
    add_conda_record(environment, "pytorch", add_wheel(environment, "torch", {}, "conda"))
    assert list(environment.by_line_name) == ["plain", "conda:pytorch"]
    assert environment.distribution_names() == {"plain", "torch"}


def test_a_lost_file_is_reported_once_and_lost_bytecode_is_not(environment):
    add_wheel(environment, "one", {"one/a.py": "", "one/b.py": "", "one/__pycache__/b.pyc": ""})
    add_conda_record(environment, "two", add_wheel(environment, "two", {"two.py": ""}, "conda"))
    for file in ("one/a.py", "one/__pycache__/b.pyc", "two.py"):
        (environment.site / file).unlink()
    assert [(lost.kind, lost.name, lost.paths) for lost in environment.missing_files()] == [
        ("wheel", "one", [str(environment.site / "one/a.py")]),
        ("conda", "two", [str(environment.site / "two.py")]),
    ]


def test_only_different_code_under_one_name_is_an_overlap(environment):
    add_wheel(environment, "one", {"x/__init__.py": "a", "x/_c.so": "b", "x/notes.txt": "c"})
    add_wheel(environment, "two", {"x/__init__.py": "a", "x/_c.so": "d", "x/notes.txt": "e"})
    add_conda_record(environment, "three", ["y/_d.so"])
    add_conda_record(environment, "four", ["y/_d.so"])
    ((owners, files),) = environment.overlaps()
    assert [owner.name for owner in owners] == ["one", "two"]
    assert files == ["x/_c.so"]


def test_what_run_imports_leaves_out_the_readers_of_packages():
    code = "import sys, cudalock.install.integrity; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    modules = set(done.stdout.split())
    assert "cudalock.installed.environment" in modules
    assert not modules & {"cudalock.installed.packages", "cudalock.evidence.reader"}
