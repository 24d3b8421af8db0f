"""The packages in an environment, from the records of pip, uv and conda."""

from __future__ import annotations

import contextlib
import fnmatch
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from cudalock.binary.archive import DamagedFile
from cudalock.binary.dynamic import Dynamic
from cudalock.binary.folder import Folder
from cudalock.binary.pe import Dll, read_dll
from cudalock.cuda.conda import conda_family_of
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.families import Family, family_of
from cudalock.cuda.libraries import component_of
from cudalock.cuda.library_names import as_on_linux, is_dll, is_shared_library
from cudalock.doctor.environment import Environment
from cudalock.evidence.installed import read_installed_conda
from cudalock.evidence.reader import read_wheel
from cudalock.index.channels import Record
from cudalock.index.metadata import Metadata, parse_metadata
from cudalock.index.trees import find_code
from cudalock.install.conda_layer import installed_packages
from cudalock.install.prefix import Prefix
from cudalock.installed.records import normalise, recorded_files
from cudalock.system.files import path_of_url, relative

TORCH_LIBRARY = re.compile(r"lib(torch|c10|caffe2|ATen)\w*\.so")

Reader = Callable[[str], Dynamic | None]


@dataclass(frozen=True, eq=False, kw_only=True)
class Package:
    name: str
    version: str
    site: str
    files: Mapping[str, tuple[str, str]] = field(repr=False)
    """Paths from `site`, each with its recorded hash and size, which may be empty."""
    read: Reader = field(repr=False)
    metadata: Metadata | None = None
    record: Record | None = None
    """Conda's."""
    origin: Mapping[str, Any] = field(default_factory=dict)
    """Its direct_url.json."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    @property
    def family(self) -> Family | None:
        return conda_family_of(self.name) if self.record else family_of(self.name)

    def path(self, file: str) -> str:
        return os.path.normpath(os.path.join(self.site, file))

    def on_disk(self, *patterns: str) -> list[str]:
        """Return the files in site-packages that match, whichever package installed them."""
        return [str(path) for each in patterns for path in sorted(Path(self.site).glob(each))]

    @cached_property
    def folders(self) -> set[str]:
        return {file.partition("/")[0] for file in self.files}

    @cached_property
    def library_paths(self) -> list[str]:
        files = (file for file in self.files if is_shared_library(file))
        return [self.path(file) for file in files if "/stubs/" not in file]

    @cached_property
    def libraries(self) -> list[Dynamic]:
        return list(dict.fromkeys(filter(None, map(self.read, self.library_paths))))

    @cached_property
    def dlls(self) -> list[Dll]:
        return list(filter(None, map(read_dll, filter(is_dll, self.library_paths))))

    @property
    def binaries(self) -> list[Dynamic | Dll]:
        """Its libraries, of whichever system."""
        return [*self.libraries, *self.dlls]

    @cached_property
    def uses_gpu(self) -> bool:
        """Or torch, whose extensions break in the same ways."""
        if self.family or (self.record and not any(map(_is_module, self.files))):
            return bool(self.family)
        return any(
            any(map(_is_for_gpu, library.needed)) or library.section(".nv_fatbin")
            for library in self.binaries
        )

    @cached_property
    def evidence(self) -> Evidence:
        plain = Evidence(name=self.name, version=self.version)
        try:
            if self.record:
                return read_installed_conda(self.record, self.binaries if self.uses_gpu else ())
            if self.metadata and self.uses_gpu:
                files = (each for each in self.files if not each.endswith((".pyc", ".pyi")))
                version = Version(self.version)
                return read_wheel(self.name, version, Folder(self.site, files), self.metadata)
        except (DamagedFile, InvalidVersion, OSError) as error:
            return replace(plain, kind="gpu", gap=f"its files cannot be read: {error}")
        return plain

    def mentions(self, pattern: str, files: str = "*.py") -> bool:
        for path in map(self.path, fnmatch.filter(self.files, files)):
            with contextlib.suppress(OSError):
                if re.search(pattern.encode(), Path(path).read_bytes()):
                    return True
        return False


def read_packages(environment: Environment, read: Reader) -> list[Package]:
    conda = list(_conda_packages(environment, read))
    taken = {p.path(f) for p in conda for f in p.files if f.endswith(("/METADATA", "/PKG-INFO"))}
    wheels: list[Package] = []
    for site in environment.sites:
        hidden = {package.name for package in wheels}
        found = (_wheel(info, taken, read) for info in sorted(site.glob("*.*-info")))
        # Debian installs both a .dist-info and an .egg-info for some packages.
        once = {str(package): package for package in reversed(list(filter(None, found)))}
        wheels += [package for package in reversed(once.values()) if package.name not in hidden]
    return [*wheels, *conda]


def _is_for_gpu(library: str) -> bool:
    soname = as_on_linux(library)
    return bool(component_of(soname) or TORCH_LIBRARY.match(soname)) or soname == "libcuda.so.1"


def _is_module(file: str) -> bool:
    return file.endswith((".so", ".pyd")) and not file.startswith("../")


def _wheel(info: Path, taken: set[str], read: Reader) -> Package | None:
    head = info / ("METADATA" if info.suffix == ".dist-info" else "PKG-INFO")
    try:
        metadata = parse_metadata(head.read_text("utf-8", "replace").partition("\n\n")[0])
    except (OSError, DamagedFile):
        return None
    if str(head) in taken and _text(info / "INSTALLER").strip() not in ("pip", "uv"):
        return None
    if str(head) in taken and _text(info / "direct_url.json"):  # as conda's builds leave it
        return None
    origin, files = _json(info / "direct_url.json"), recorded_files(info)
    folders = [] if files else [info.parent / n for n in _text(info / "top_level.txt").split()]
    if "editable" in str(origin.get("dir_info")):
        folders.append(path_of_url(str(origin.get("url"))))
    for folder in folders:
        files |= {relative(path, info.parent): ("", "") for path in _code_in(folder)}
    return Package(
        name=normalise(metadata.name),
        version=metadata.version,
        site=str(info.parent),
        files=files,
        read=read,
        metadata=metadata,
        origin=origin,
    )


def _code_in(folder: Path) -> Iterator[str]:
    """For packages that have no record of their files."""
    paths = (path for path in find_code(folder).files if path.endswith((".so", ".pyd", ".py")))
    return (str(folder / path) for path in sorted(paths))


def _conda_packages(environment: Environment, read: Reader) -> Iterator[Package]:
    site = Prefix(environment.root).site(environment.version)
    lead, top = f"{relative(site, environment.root)}/", relative(environment.root, site)
    for installed in installed_packages(environment.root).values():
        files = (
            file.removeprefix(lead) if file.startswith(lead) else f"{top}/{file}"
            for file in installed.files
        )
        with contextlib.suppress(KeyError, TypeError):
            yield Package(
                name=installed.name,
                version=installed.version,
                site=str(site),
                files=dict.fromkeys(files, ("", "")),
                read=read,
                record=_record(installed.facts),
            )


def _record(facts: Mapping[str, Any]) -> Record:
    return Record(
        **{key: facts[key] for key in ("name", "version", "build")},
        sha256=None,
        md5=None,
        size=None,
        build_number=facts.get("build_number", 0),
        channel="",
        url="",
        depends=tuple(facts.get("depends") or ()),
        constrains=tuple(facts.get("constrains") or ()),
        noarch="python" if "python" in str(facts.get("noarch")) else None,
    )


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""


def _json(path: Path) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(found := json.loads(_text(path)), dict):
            return found
    return {}
