"""environment.yml, conda-lock.yml and the explicit list."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from cudalock.core.findings import bad_input
from cudalock.core.redaction import PLACEHOLDER
from cudalock.cuda.compat import lifted
from cudalock.index.condarc import default_channel
from cudalock.lock.exports.common import (
    exported_url,
    header,
    relative_path,
    source_advice,
    stand_in_advice,
)
from cudalock.lock.exports.requirements import link_options, requirement_line
from cudalock.lock.graph import in_dependency_order, packages_of
from cudalock.lock.model import DEFAULT_LOCK, DEFAULT_TARGET, LockedPackage, LockedTarget


def render_environment(target: LockedTarget, lock_dir: Path, output_dir: Path) -> str:
    conda, wheels = target.conda_layer, target.wheel_layer
    channels = _channels(target, lock_dir) or [default_channel()]
    lines = {each: requirement_line(each, lock_dir, output_dir) for each in wheels}
    for package in conda:
        assert package.conda
        # A build of one name and version may exist in two channels.
        channel = f"{_channel(package, lock_dir)}::" if len(channels) > 1 else ""
        lines[package] = f"{channel}{package.name}={package.version}={package.conda.build}"
    dependencies: list[Any] = [lines[each] for each in conda]
    if not conda:
        oldest = target.runs_on.python
        python = f"python>={oldest},<{oldest.major}.{oldest.minor + 1}"
        dependencies = [python if oldest.patch else f"python={oldest.major}.{oldest.minor}", "pip"]
    advice = []
    if wheels:
        dependencies.append({"pip": [*link_options(wheels), *(lines[each] for each in wheels)]})
        advice = [
            "The list is complete: set PIP_NO_DEPS=1 when you create it.",
            *stand_in_advice(target),
            *source_advice(target),
        ]
    document: dict[str, Any] = {
        "name": _project_name(target),
        "channels": [*channels, "nodefaults"],
        "dependencies": dependencies,
    }
    if target.variables:
        document["variables"] = dict(target.variables)
    asked = (package for line in target.requested for package in packages_of(target, line))
    marked = {_yaml([lines[each]]).strip() for each in asked}
    rows = _yaml(document).splitlines()
    body = "".join(f"{row}  # requested\n" if row.strip() in marked else f"{row}\n" for row in rows)
    return header(target, *advice, *_override_advice(target)) + body


def render_explicit(target: LockedTarget, lock_dir: Path, output_dir: Path) -> str:
    advice = ["Install it with: conda create --name NAME --file FILE"]
    if target.wheel_layer:
        advice.append("This format cannot hold the lock's wheels; they are in a requirements file.")
    lines = [
        f"{exported_url(each, lock_dir)}#{(each.conda and each.conda.md5) or each.sha256}\n"
        for each in in_dependency_order(_conda_layer(target, "an explicit file"))
    ]
    platform = f"# platform: {target.solved_for.platform}\n@EXPLICIT\n"
    return header(target, *advice) + platform + "".join(lines)


def render_conda_lock(target: LockedTarget, lock_dir: Path, output_dir: Path) -> str:
    platform = target.solved_for.platform
    conda, wheels = _conda_layer(target, "a conda-lock file"), target.wheel_layer
    if unhashed := [package.name for package in wheels if not package.sha256]:
        message = f"a conda-lock file needs a hash of each package, and {unhashed[0]} is not a file"
        raise bad_input(message, "use --format environment")
    needs = {"cuda": target.cuda, "driver": target.runs_on.driver, "glibc": target.runs_on.glibc}
    document = {
        "version": 1,
        "metadata": {
            "content_hash": {platform: target.request_hash},
            "channels": [
                {"url": each, "used_env_vars": PLACEHOLDER.findall(each)}
                for each in _channels(target, lock_dir)
            ],
            "platforms": [platform],
            "sources": [relative_path(DEFAULT_LOCK, lock_dir, output_dir)],
            "custom_metadata": {
                f"cudalock-{key}": str(value) for key, value in needs.items() if value
            },
        },
        "package": [
            {
                "name": package.name,
                "version": package.version,
                "manager": "conda" if package.conda else "pip",
                "platform": platform,
                "dependencies": _dependencies(package, target),
                "url": exported_url(package, lock_dir),
                "hash": {
                    **({"md5": package.conda.md5} if package.conda and package.conda.md5 else {}),
                    "sha256": package.sha256,
                },
                "category": "main",
                "optional": False,
            }
            for package in (*conda, *wheels)
        ],
    }
    return header(target, "Install it with: conda-lock install --name NAME FILE") + _yaml(document)


def _conda_layer(target: LockedTarget, what: str) -> list[LockedPackage]:
    if not target.conda_layer:
        message = f"{what} needs a Python from conda, and this lock has only wheels"
        fix = "add the line `conda:python` and solve again, or use --format environment"
        raise bad_input(message, fix)
    return target.conda_layer


def _dependencies(package: LockedPackage, target: LockedTarget) -> dict[str, str]:
    if package.conda is None:
        wheels = {each.name for each in target.wheel_layer}
        return {name: "*" for name in package.dependencies if name in wheels}
    parts = (spec.partition(" ") for spec in package.conda.depends)
    return {name: bounds for name, _, bounds in parts}


def _channels(target: LockedTarget, lock_dir: Path) -> list[str]:
    return list(dict.fromkeys(_channel(package, lock_dir) for package in target.conda_layer))


def _channel(package: LockedPackage, lock_dir: Path) -> str:
    return (package.conda and package.conda.channel) or exported_url(package, lock_dir).rsplit(
        "/", 2
    )[0]


def _override_advice(target: LockedTarget) -> list[str]:
    driver = lifted(target.solved_for, [each.evidence for each in target.packages]).driver
    depends = (spec for each in target.conda_layer if each.conda for spec in each.conda.depends)
    if driver and any(spec.startswith("__cuda") for spec in depends):
        return [f"On a machine with no GPU, set CONDA_OVERRIDE_CUDA={driver.cuda}."]
    return []


def _project_name(target: LockedTarget) -> str:
    """Return the project's name as conda allows it.

    conda takes no space, slash, colon or hash in a name.
    """
    own = re.sub(r"[\s/:#]+", "-", target.project or "")
    if target.name == DEFAULT_TARGET:
        return own or "cudalock"
    return f"{own}-{target.name}" if own else target.name


def _yaml(document: object) -> str:
    import yaml

    return yaml.safe_dump(document, sort_keys=False, width=1 << 20)
