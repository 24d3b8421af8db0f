"""Reading and writing cudalock.lock."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from cudalock.core.findings import SEVERITIES, BadInput, Finding, bad_input
from cudalock.cuda import compat
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.target import MACHINES, Driver, Gpu, Target
from cudalock.cuda.values import Capability, CudaVersion, DriverVersion, Glibc, PythonVersion
from cudalock.files.storage import parse_toml, read_text, write_text
from cudalock.lock.integrity import contents_hash
from cudalock.lock.model import (
    DEFAULT_INPUTS,
    DEFAULT_LOCK,
    CondaFacts,
    Lock,
    LockedPackage,
    LockedTarget,
    RunsOn,
    Toolchain,
    ToolkitArchive,
    needed_names,
)

_VERSIONS = (1, 2)
NAME = r"[A-Za-z0-9][A-Za-z0-9._-]*"
_FLAG = r"--(pre|relax|project|(extra|group|from|exclude-newer|as-of)=\S+)"
_HEADER = "# Written by `cudalock solve`. Commit it; change the input file, not this one.\n"
_RESTORE = "restore it from version control, or delete it and run `cudalock solve`"

T = TypeVar("T")


class NewerLock(BadInput):
    """The lock is of a format that came after this release."""


class ConflictedLock(BadInput):
    """The lock has the conflict markers of a merge."""


def write_lock(lock: Lock, path: Path) -> None:
    write_text(path, dumps(lock))


def read_lock(path: Path) -> Lock:
    if not path.exists():
        raise bad_input(f"there is no lock at {path}", "run `cudalock solve`, or pass --lock FILE")
    text = read_text(path)
    if marker := re.search(r"(?m)^(<{7}|={7}|>{7})", text):
        line = text.count("\n", 0, marker.start()) + 1
        message = f"{path} has merge conflicts, the first in line {line}"
        fix = "settle any in the input, then run `cudalock solve`: it keeps both sides' pins"
        raise ConflictedLock(Finding("bad-input", "error", message, fix))
    return parse_lock(text, path)


def parse_lock(text: str, path: Path) -> Lock:
    try:
        document = parse_toml(text)
        version = document["version"]
        if version not in _VERSIONS:
            message = f"{path} is a version {version!r} lock; "
            message += f"this cudalock reads up to version {_VERSIONS[-1]}"
            raise NewerLock(Finding("bad-input", "error", message, "upgrade cudalock"))
        if not document["target"]:
            raise ValueError("it has no target")
        targets = [_read_target(target) for target in document["target"]]
        return Lock(tuple(map(_without_placeholders, targets) if version == 1 else targets))
    except KeyError as error:
        problem = f"{error} is missing"
    except ValueError as error:
        problem = str(error)
    except (TypeError, AttributeError):
        problem = "a value has the wrong type"
    if path.suffix != ".lock" and _HEADER.strip() not in text:
        raise bad_input(f"{path} is not a lock: {problem}", f"name one, such as {DEFAULT_LOCK}")
    raise bad_input(f"{path} is not a valid lock: {problem}", _RESTORE)


def dumps(lock: Lock) -> str:
    packages = (package for target in lock.targets for package in target.files)
    has_more = any(t.archives or t.parts or "--project" in t.flags for t in lock.targets)
    version = 2 if has_more or any(map(_needs_version_2, packages)) else 1
    parts = [f"{_HEADER}version = {version}\n"]
    for target in lock.targets:
        parts += _target_tables(target)
    return "\n".join(parts)


def with_contents_hash(target: LockedTarget) -> LockedTarget:
    (table,) = parse_toml("\n".join(_target_tables(target)))["target"]
    return replace(target, contents_hash=contents_hash(table), is_edited=False)


def _needs_version_2(package: LockedPackage) -> bool:
    """Tell whether a package can only be written in version 2.

    Version 1 has no way to say how this package's file is reached, or that it is a driver.
    """
    is_driver = package.name == compat.PACKAGE
    return is_driver or bool(package.page or package.real_filename or "${" in (package.url or ""))


def _without_placeholders(target: LockedTarget) -> LockedTarget:
    """In version 1, `${` in an address is plain text."""

    def plain(package: LockedPackage) -> LockedPackage:
        url = package.url and package.url.replace("${", "$%7B")
        return replace(
            package, url=url, build_requirements=(*map(plain, package.build_requirements),)
        )

    return replace(target, packages=tuple(map(plain, target.packages)))


def _table(header: str, values: dict[str, Any]) -> str:
    """One table. Headers are written here so that a package's lines stay together in a diff."""
    import tomli_w

    lines = [header]
    for key, value in values.items():
        if value is None or value == []:
            continue
        line = tomli_w.dumps({key: value}).rstrip("\n")
        flat = re.sub(r",?\n\]$", "]", line.replace("[\n    ", "[").replace(",\n    ", ", "))
        lines.append(flat if len(flat) <= 100 else line)
    return "\n".join(lines) + "\n"


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _target_tables(target: LockedTarget) -> list[str]:
    machine, runs_on = target.solved_for, target.runs_on
    head = {
        "name": target.name,
        "request-hash": target.request_hash,
        "packages-hash": target.packages_hash,
        "contents-hash": target.contents_hash,
        "inputs": None if target.inputs == DEFAULT_INPUTS else list(target.inputs),
        "flags": list(target.flags),
        "project": target.project,
        "requested": list(target.requested),
        "default-parts": list(target.default_parts),
        "cuda": _text(target.cuda),
        "trusted": list(target.trusted),
        "trusted-by-flag": list(target.trusted_by_flag),
        "sends": list(target.sends),
        "nvcc": target.toolchain and str(target.toolchain.cuda),
        "nvcc-from": target.toolchain and target.toolchain.nvcc,
    }
    solved_for = {
        "driver": machine.driver and str(machine.driver.version),
        "driver-cuda": machine.driver and str(machine.driver.cuda),
        "python": str(machine.python),
        "platform": machine.platform,
        "glibc": str(machine.glibc),
    }
    minimum = {
        "driver": _text(runs_on.driver),
        "architectures": [str(capability) for capability in runs_on.architectures],
        "glibc": _text(runs_on.glibc),
        "python": str(runs_on.python),
    }
    gpus = [{"name": gpu.name, "capability": str(gpu.capability)} for gpu in machine.gpus]
    return [
        _table("[[target]]", head),
        _table("[target.solved-for]", solved_for),
        *(_table("[[target.solved-for.gpu]]", gpu) for gpu in gpus),
        _table("[target.runs-on]", minimum),
        *([_table("[target.variables]", dict(target.variables))] if target.variables else []),
        *(_table("[[target.part]]", {"name": n, "adds": list(adds)}) for n, adds in target.parts),
        *(_table("[[target.nvcc-archive]]", _archive_values(each)) for each in target.archives),
        *(_table("[[target.finding]]", finding.to_dict()) for finding in target.findings),
        *(_package_tables(package) for package in target.packages),
    ]


def _archive_values(archive: ToolkitArchive) -> dict[str, Any]:
    return {
        "name": archive.name,
        "url": archive.url,
        "sha256": archive.sha256,
        "size": archive.size,
        "headers-only": archive.headers_only or None,
    }


def _package_tables(package: LockedPackage) -> str:
    tables = [_table("[[target.package]]", _package_values(package))]
    facts = package.evidence.to_dict()
    facts.pop("paths", None)  # clashes are settled by the solve, and the lists are long
    says_more = len(facts) > 1 and (package.conda or "torch-link" in facts)
    if facts["kind"] != "plain" or says_more:
        tables.append(_table("[target.package.evidence]", facts))
    for each in package.build_requirements:
        tables.append(_table("[[target.package.build-requirement]]", _package_values(each)))
    return "\n".join(tables)


def _package_values(package: LockedPackage) -> dict[str, Any]:
    values = {
        "name": package.name,
        "version": package.version,
        "source": package.source,
        "url": package.url,
        "path": package.path,
        "page": package.page,
        "filename": package.real_filename,
        "commit": package.commit,
        "ref": package.ref,
        "subdirectory": package.subdirectory,
        "editable": package.editable or None,
        "compiled": package.compiled or None,
        "sha256": package.sha256 or None,
        "size": package.size,
        "dependencies": list(package.dependencies),
        "added-for": package.added_for,
        "held-back": package.held_back,
    }
    if conda := package.conda:
        del values["dependencies"]  # `depends` has them, with their bounds
        values |= {
            "build": conda.build,
            "build-number": conda.build_number,
            "channel": conda.channel,
            "md5": conda.md5,
            "noarch": conda.noarch,
            "depends": list(conda.depends),
            "pypi-names": list(package.evidence.pypi_names),
        }
    return values


def _matching(pattern: str, table: dict[str, Any], key: str) -> str:
    """Return a value of the lock, if it has the right form.

    A lock's text ends up in paths and requirement files, so it has to be what it claims.
    """
    value: str = table[key]
    if not re.fullmatch(pattern, value):
        raise ValueError(f"{value!r} is not a valid {key}")
    return value


def _optional(parse: Callable[[str], T], table: dict[str, Any], key: str) -> T | None:
    return parse(table[key]) if key in table else None


def _read_target(table: dict[str, Any]) -> LockedTarget:
    runs_on = table["runs-on"]
    return LockedTarget(
        name=_matching(NAME, table, "name"),
        request_hash=table["request-hash"],
        requested=tuple(table.get("requested", ())),
        inputs=tuple(map(str, table.get("inputs", DEFAULT_INPUTS))),
        flags=tuple(_matching(_FLAG, {"flag": each}, "flag") for each in table.get("flags", ())),
        project=_optional(str, table, "project"),
        parts=tuple(map(_read_part, table.get("part", ()))),
        default_parts=tuple(map(str, table.get("default-parts", ()))),
        packages_hash=_optional(str, table, "packages-hash"),
        contents_hash=_optional(str, table, "contents-hash"),
        is_edited="contents-hash" in table and table["contents-hash"] != contents_hash(table),
        sends=tuple(map(str, table.get("sends", ()))),
        trusted_by_flag=tuple(map(str, table.get("trusted-by-flag", ()))),
        solved_for=_read_machine(table["solved-for"]),
        cuda=_optional(CudaVersion.parse, table, "cuda"),
        runs_on=RunsOn(
            driver=_optional(DriverVersion.parse, runs_on, "driver"),
            architectures=tuple(map(Capability.parse, runs_on.get("architectures", ()))),
            glibc=_optional(Glibc.parse, runs_on, "glibc"),
            python=PythonVersion.parse(runs_on["python"]),
        ),
        trusted=tuple(table.get("trusted", ())),
        findings=tuple(map(_read_finding, table.get("finding", ()))),
        toolchain=_read_toolchain(table) if "nvcc" in table else None,
        variables=tuple(map(_read_variable, table.get("variables", {}).items())),
        packages=tuple(map(_read_package, table.get("package", ()))),
    )


def _read_part(table: dict[str, Any]) -> tuple[str, tuple[str, ...]]:
    return _matching(f"(group|extra):{NAME}", table, "name"), tuple(map(str, table.get("adds", ())))


def _read_toolchain(table: dict[str, Any]) -> Toolchain:
    _matching("wheels|conda|archives|host", table, "nvcc-from")
    archives = tuple(map(_read_archive, table.get("nvcc-archive", ())))
    return Toolchain(CudaVersion.parse(table["nvcc"]), table["nvcc-from"], archives)


def _read_archive(table: dict[str, Any]) -> ToolkitArchive:
    return ToolkitArchive(
        name=_matching(NAME, table, "name"),
        url=_matching(r"((https?|file)://|(?=\$\{\w+\}))[^\s#]*/\w[\w.+-]*", table, "url"),
        sha256=_matching("[0-9a-f]{64}", table, "sha256"),
        size=int(table["size"]),
        headers_only=table.get("headers-only") is True,
    )


def _read_machine(table: dict[str, Any]) -> Target:
    gpus = tuple(
        Gpu(gpu["name"], Capability.parse(gpu["capability"])) for gpu in table.get("gpu", ())
    )
    driver = None
    if gpus:
        driver = Driver(
            DriverVersion.parse(table["driver"]), CudaVersion.parse(table["driver-cuda"])
        )
    return Target(
        gpus=gpus,
        driver=driver,
        python=PythonVersion.parse(table["python"]),
        platform=_matching("|".join(MACHINES), table, "platform"),
        glibc=Glibc.parse(table["glibc"]),
    )


def _read_finding(table: dict[str, Any]) -> Finding:
    _matching("|".join(SEVERITIES), table, "severity")
    return Finding(table["code"], table["severity"], table["message"], table.get("fix", ""))


def _read_package(table: dict[str, Any]) -> LockedPackage:
    name = _matching(f"_*{NAME}", table, "name")
    try:
        version = _matching(r"[0-9A-Za-z][0-9A-Za-z.+!_-]*", table, "version")
        source = _matching("wheel|sdist|conda|git|path", table, "source")
        conda = _read_conda(table) if source == "conda" else None
        schemes = "https?|ssh|git" if source == "git" else "https?"
        address = rf"(({schemes})://|(?=\$\{{\w+\}}))[^\s#]+"
        inside = r"(?!/)(?!(.*/)?\.\.(/|$))[^\x00-\x1f#]+"
        local = "path" in table
        evidence = Evidence.from_dict(name, version, table.get("evidence", {}))
        dependencies = tuple(table.get("dependencies", ()))
        if conda:
            evidence = replace(evidence, conda=True, pypi_names=tuple(table.get("pypi-names", ())))
            dependencies = needed_names(conda.depends)
        return LockedPackage(
            name=name,
            version=version,
            source=table["source"],
            url=None if local else _matching(address, table, "url"),
            page=_matching(address, table, "page") if "page" in table else None,
            real_filename=_matching(r"\w[\w.+!-]*", table, "filename")
            if "filename" in table
            else None,
            path=_matching(r"[^\x00-\x1f]+", table, "path") if local else None,
            sha256="" if source in ("git", "path") else _matching("[0-9a-f]{64}", table, "sha256"),
            commit=_matching("[0-9a-f]{40,64}", table, "commit") if source == "git" else None,
            ref=_optional(str, table, "ref"),
            subdirectory=_matching(inside, table, "subdirectory")
            if "subdirectory" in table
            else None,
            editable=table.get("editable") is True,
            compiled=table.get("compiled") is True,
            size=int(table["size"]) if "size" in table else None,
            dependencies=dependencies,
            evidence=evidence,
            conda=conda,
            added_for=_optional(str, table, "added-for"),
            held_back=_optional(str, table, "held-back"),
            build_requirements=tuple(map(_read_package, table.get("build-requirement", ()))),
        )
    except KeyError as error:
        raise ValueError(f"package {name}: {error} is missing") from None
    except ValueError as error:
        raise ValueError(f"package {name}: {error}") from None


def _read_conda(table: dict[str, Any]) -> CondaFacts:
    return CondaFacts(
        build=_matching(r"[\w.+!-]+", table, "build"),
        build_number=int(table["build-number"]),
        channel=_matching(r"\w[\w.+/-]*", table, "channel") if "channel" in table else None,
        md5=_matching("[0-9a-f]{32}", table, "md5") if "md5" in table else None,
        noarch=_matching("python|generic", table, "noarch") if "noarch" in table else None,
        depends=tuple(map(str, table.get("depends", ()))),
    )


def _read_variable(pair: tuple[str, object]) -> tuple[str, str]:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", pair[0]) or "\0" in str(pair[1]):
        raise ValueError(f"{pair[0]!r} is not a valid variable")
    return pair[0], str(pair[1])
