"""Evidence from files that are installed."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Sequence
from dataclasses import replace

from cudalock.binary.elf import Dynamic
from cudalock.binary.pe import Dll
from cudalock.cuda.evidence import Evidence
from cudalock.evidence.conda import needs_reading, read_record
from cudalock.evidence.conda_reader import with_scan
from cudalock.evidence.names import cuda_of_sonames
from cudalock.evidence.scan import breadth, scan_file
from cudalock.index.channels import Record

_MOST_LIBRARIES = 3


def read_installed_conda(record: Record, libraries: Sequence[Dynamic | Dll]) -> Evidence:
    """Return the evidence of an installed conda package, from its record and its libraries."""
    build = read_record(record)
    if not needs_reading(record, build):
        return build
    patterns = build.family.witness if build.family else ()
    named = [
        library
        for library in libraries
        if any(fnmatch.fnmatch(library.path, glob) for glob in patterns)
    ]
    return _with_kernels(build, named or libraries)


def read_extension(library: Dynamic | Dll) -> Evidence:
    """Return the evidence of one library that belongs to no package."""
    name = os.path.basename(library.path)
    build = Evidence(name="the extension", version=name, cuda=cuda_of_sonames(library.needed))
    build = _with_kernels(build, [library])
    return replace(build, kind="gpu") if build.cuda or build.sass or build.ptx else build


def _with_kernels(build: Evidence, libraries: Sequence[Dynamic | Dll]) -> Evidence:
    sizes = {library: code.size for library in libraries if (code := library.section(".nv_fatbin"))}
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_LIBRARIES]
    scans = [scan for library in largest if (scan := scan_file(library.path, library.path)).fatbins]
    return with_scan(build, max(scans, key=breadth)) if scans else build
