"""Compare the GPU code that cudalock finds in real wheels with what cuobjdump lists.

Each wheel is downloaded to a temporary file, which is gone before the next one starts.
Exit status: 0 if all libraries agree, 1 if one does not, 2 if the comparison could not be made.
"""

from __future__ import annotations

import argparse
import contextlib
import re
import shutil
import struct
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from elftools.elf.elffile import ELFFile
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cudalock.binary.archive import Archive, DamagedFile
from cudalock.binary.fatbin import Fatbin, find_fatbins
from cudalock.core.findings import CudalockError
from cudalock.cuda.gpus import describe_code
from cudalock.cuda.target import Target
from cudalock.cuda.values import Glibc, PythonVersion
from cudalock.evidence.scan import baseline, scan_library
from cudalock.index.files import Content, File
from cudalock.index.http import Http
from cudalock.request.sources import machine_sources
from cudalock.solve.wheels.releases import Releases
from cudalock.solve.wheels.store import Store
from cuobjdump import Entries, NotCompared, dump, listed_entries

WHEELS = (
    "torchvision==0.9.1",
    "torchvision==0.15.2",
    "torchvision==0.29.2",
    "torchaudio==2.8.0",
    "xformers==0.0.28.post3",
    "xformers==0.0.35",
    "cupy-cuda13x==13.6.0",
    "jax-cuda12-plugin==0.6.2",
    "bitsandbytes==0.50.2",
    "torchao==0.13.0",
    "nvidia-curand-cu12==10.3.9.90",
    "nvidia-cudnn-cu13==9.13.0.50",  # large, but it keeps fatbins outside .nv_fatbin
)
_NATIVE = re.compile(r"\.so(\.[0-9]+)*$")
_CONTAINER = re.compile(rb"\x50\xed\x55\xba\x01\x00\x10\x00(.{8})", re.DOTALL)

Verdict = Literal["same", "DIFFERENT", "NOT COMPARED"]


def section_range(library: Path, name: str) -> range:
    with library.open("rb") as stream:
        section = ELFFile(stream).get_section_by_name(name)
    start, size = (section["sh_offset"], section["sh_size"]) if section else (0, 0)
    return range(start, start + size)


def dump_strays(cuobjdump: str, library: Path) -> Iterator[str]:
    """cuobjdump looks only in .nv_fatbin, so containers elsewhere are cut out and handed to it."""
    data, piece = library.read_bytes(), library.with_name("stray.fatbin")
    passed = [section_range(library, name) for name in (".nv_fatbin", "__nv_relfatbin")]
    for match in _CONTAINER.finditer(data):
        end = match.end() + struct.unpack("<Q", match[1])[0]
        if match.end() < end <= len(data) and not any(match.start() in each for each in passed):
            piece.write_bytes(data[match.start() : end])
            yield dump(cuobjdump, piece)


def found_entries(fatbins: list[Fatbin]) -> tuple[Entries, tuple[int, int] | None]:
    names = [f"sm_{arch}" for fatbin in fatbins for arch in fatbin.sass]
    names += [f"compute_{arch}" for fatbin in fatbins for arch in fatbin.ptx]
    return Counter(names), max((each.ptx_isa for each in fatbins if each.ptx_isa), default=None)


def read_whole(library: Path) -> list[Fatbin]:
    """Every loaded fatbin of a library that a solve would only sample."""
    data, skipped = library.read_bytes(), section_range(library, "__nv_relfatbin")
    before, after = (
        find_fatbins(data, 0, skipped.start),
        find_fatbins(data, skipped.stop, len(data)),
    )
    return before[0] + after[0]


def describe(fatbins: list[Fatbin]) -> str:
    code = baseline(fatbins)
    return describe_code(sorted(code.sass), sorted(code.ptx))


class Comparison:
    def __init__(self, cuobjdump: str) -> None:
        self._cuobjdump = cuobjdump
        self.verdicts: Counter[Verdict] = Counter()
        self.totals: Counter[str] = Counter()

    def record(self, subject: str, verdict: Verdict, details: Iterable[str]) -> None:
        self.verdicts[verdict] += 1
        print(f"  {subject}: {verdict}", *details, sep="\n      ", flush=True)

    def compare_wheel(self, content: Content) -> None:
        archive = Archive(content)
        with zipfile.ZipFile(content.whole()) as plain, tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "library.so")
            for member in (each for each in archive.members if _NATIVE.search(each.filename)):
                library.write_bytes(plain.read(member.filename))
                try:
                    self._compare_library(archive, member, library)
                except NotCompared as error:
                    self.record(member.filename, "NOT COMPARED", str(error).splitlines())
                except DamagedFile as error:
                    self.record(member.filename, "DIFFERENT", [f"cudalock refuses it: {error}"])

    def _compare_library(self, archive: Archive, member: zipfile.ZipInfo, library: Path) -> None:
        listing = dump(self._cuobjdump, library)
        strays = list(dump_strays(self._cuobjdump, library))
        theirs, their_isa = listed_entries("".join([listing, *strays]))
        scan = scan_library(archive, member)
        fatbins = scan.fatbins if scan.whole else read_whole(library)
        ours, our_isa = found_entries(fatbins)
        if not (ours or theirs or scan.fatbins):
            self.totals["libraries in which neither finds GPU code"] += 1
            return
        faults = [
            f"{name}: cudalock {ours[name]}, cuobjdump {theirs[name]}"
            for name in sorted(ours | theirs)
            if ours[name] != theirs[name]
        ]
        if our_isa != their_isa:
            faults.append(f"newest PTX version: cudalock {our_isa}, cuobjdump {their_isa}")
        notes = [f"{theirs.total()} entries; {describe(fatbins)}"]
        self.totals["entries listed by cuobjdump"] += theirs.total()
        self.totals["fatbins outside .nv_fatbin"] += len(strays)
        if not scan.whole:
            sampled = describe(scan.fatbins)
            alike = sampled == describe(fatbins)
            notes.append(f"a sample gives {'the same' if alike else sampled}")
            self.totals[f"samples {'like' if alike else 'unlike'} the whole library"] += 1
        self.record(member.filename, "DIFFERENT" if faults else "same", [*notes, *faults])


def find_wheel(store: Store, subject: str) -> File:
    """A local file, or the newest matching release's wheel for the newest Python that has one."""
    if Path(subject).is_file():
        return File(Path(subject).name, Path(subject).absolute().as_uri())
    wanted = Requirement(subject)
    for minor in range(14, 5, -1):
        python, glibc = PythonVersion.parse(f"3.{minor}"), Glibc(2, 99)
        target = Target(gpus=(), driver=None, python=python, platform="linux-64", glibc=glibc)
        for release in Releases(store.releases, target).of(canonicalize_name(wanted.name)):
            for each in release.files if release.version in wanted.specifier else ():
                if each.file.filename.endswith("x86_64.whl"):
                    return each.file
    raise NotCompared("it has no Linux x86_64 wheel")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", nargs="*", metavar="NAME==VERSION|FILE", default=WHEELS)
    parser.add_argument("--cuobjdump", default="cuobjdump", help="its path, if not on PATH")
    arguments = parser.parse_args()
    if not (cuobjdump := shutil.which(arguments.cuobjdump)):
        parser.error(f"cannot run {arguments.cuobjdump}; conda-forge has it as cuda-cuobjdump=12.9")
    comparison, http = Comparison(cuobjdump), Http(machine_sources().network)
    with Store(machine_sources()) as store, contextlib.closing(http):
        for subject in arguments.wheels:
            print(subject, flush=True)
            try:
                with contextlib.closing(Content(find_wheel(store, subject), http)) as content:
                    comparison.totals["bytes of wheels"] += content.digest()[1]
                    comparison.compare_wheel(content)
            except (CudalockError, DamagedFile, InvalidRequirement, NotCompared) as error:
                comparison.record(subject, "NOT COMPARED", str(error).splitlines())
    verdicts = comparison.verdicts
    print("\n" + "; ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    for label, count in comparison.totals.items():
        print(f"{count:,} {label}")
    return 1 if verdicts["DIFFERENT"] else 2 if verdicts["NOT COMPARED"] or not verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
