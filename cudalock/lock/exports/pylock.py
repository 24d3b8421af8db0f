"""pylock.toml, the standard lock of PEP 751."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging import pylock
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.core.findings import Finding
from cudalock.cuda.target import MACHINES, system_of
from cudalock.lock.exports.common import (
    conda_advice,
    conda_caveats,
    header,
    login_caveats,
    partial_export,
    relative_path,
    signed_link_caveats,
    source_advice,
    variables_in,
)
from cudalock.lock.model import LockedPackage, LockedTarget


def matches(path: Path) -> bool:
    """Tell whether installers would take a file of this name for a pylock file."""
    return bool(re.fullmatch(r"pylock(\.[^.]+)?\.toml", path.name))


def caveats(target: LockedTarget, output: Path | None) -> Iterator[Finding]:
    """Warn of what a pylock file leaves out, and of a name that installers do not take."""
    yield from conda_caveats(target, "pylock")
    if output and output.is_file() and not matches(output) and not target.conda_layer:
        message = f"installers will not recognise {output} as a pylock file"
        yield Finding("bad-input", "warning", message, "name it pylock.toml or pylock.NAME.toml")
    yield from signed_link_caveats(target, "pylock")
    yield from login_caveats(target)
    if names := variables_in(target):
        message = f"installers do not fill in {', '.join(names)} in a pylock file"
        yield partial_export(message, "use --format requirements")


def render(target: LockedTarget, lock_dir: Path, output_dir: Path) -> str:
    """Return a pylock file of the target's wheels. What a machine needs is under `tool`."""
    import tomli_w

    machine = target.solved_for
    runs_on = target.runs_on
    major, minor = machine.python.series
    names = {package.name for package in target.wheel_layer}
    needs = {
        "target": target.name,
        "cuda": target.cuda and str(target.cuda),
        "driver": runs_on.driver and str(runs_on.driver),
        "architectures": [str(capability) for capability in runs_on.architectures],
        "glibc": runs_on.glibc and str(runs_on.glibc),
    }
    system = system_of(machine.platform)[0]
    processor = MACHINES[machine.platform]
    document = pylock.Pylock(
        lock_version=Version("1.0"),
        created_by="cudalock",
        requires_python=SpecifierSet(f">={runs_on.python},<{major}.{minor + 1}"),
        environments=[Marker(f"sys_platform == '{system}' and platform_machine == '{processor}'")],
        packages=[_package(wheel, names, lock_dir, output_dir) for wheel in target.wheel_layer],
        tool={"cudalock": {key: value for key, value in needs.items() if value}},
    )
    comments = header(target, *conda_advice(target), *source_advice(target))
    return comments + tomli_w.dumps(document.to_dict())


def _package(
    package: LockedPackage, locked: set[str], lock_dir: Path, output_dir: Path
) -> pylock.Package:
    path = relative_path(package.path, lock_dir, output_dir) if package.path else None
    url = None if path else package.url
    subdirectory = package.subdirectory or None
    hashes = {"sha256": package.sha256}
    dependencies = [{"name": name} for name in package.dependencies if name in locked]
    entry = pylock.Package(name=canonicalize_name(package.name), dependencies=dependencies or None)
    # The format forbids a version for a source tree.
    if package.source == "git":
        commit = str(package.commit)
        vcs = pylock.PackageVcs(
            type="git", url=url, path=path, commit_id=commit, subdirectory=subdirectory
        )
        return replace(entry, vcs=vcs)
    if package.source == "path":
        folder = pylock.PackageDirectory(
            path=str(path), editable=package.editable, subdirectory=subdirectory
        )
        return replace(entry, directory=folder)
    entry = replace(entry, version=Version(package.version))
    if subdirectory:
        archive = pylock.PackageArchive(
            url=url, path=path, hashes=hashes, subdirectory=subdirectory
        )
        return replace(entry, archive=archive)
    name = package.filename
    size = package.size
    if package.source == "wheel":
        wheel = pylock.PackageWheel(name=name, url=url, path=path, size=size, hashes=hashes)
        return replace(entry, wheels=[wheel])
    return replace(
        entry, sdist=pylock.PackageSdist(name=name, url=url, path=path, size=size, hashes=hashes)
    )
