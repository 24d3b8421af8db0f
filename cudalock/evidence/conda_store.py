"""Evidence about conda builds, read once and cached."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from cudalock.binary.archive import DamagedFile
from cudalock.core.findings import Finding, Undetermined
from cudalock.cuda.evidence import Evidence
from cudalock.evidence.catalogue import catalogued
from cudalock.evidence.conda_record import needs_reading, read_record, with_usual_code
from cudalock.evidence.distribution import evidence_bucket
from cudalock.index.cache import Cache
from cudalock.index.channels import Record
from cudalock.index.files import Content, File
from cudalock.index.http import Http


class CondaEvidence:
    """A failed read raises; it never yields a guess."""

    def __init__(self, http: Http, disk: Cache) -> None:
        self._http = http
        self._disk = disk
        self._read: dict[Record, Evidence] = {}

    def so_far(self, record: Record) -> Evidence:
        """What is known without fetching anything."""
        if record not in self._read:
            build = read_record(record)
            if needs_reading(record, build):
                facts = catalogued(f"conda:{record.name}", record.sha256) if record.sha256 else None
                if facts is None:
                    return build
                build = self._restored(build, facts)
            self._read[record] = build
        return self._read[record]

    def of(self, record: Record) -> Evidence:
        build = self.so_far(record)
        if record not in self._read:
            key = record.sha256 or record.md5
            facts = self._disk.get(evidence_bucket(), key) if key else None
            build = self._restored(build, facts) if facts else self.read(record)
            if key and not facts:
                self._disk.put(evidence_bucket(), key, build.to_dict())
            self._read[record] = build
        return self._read[record]

    def read(self, record: Record, *, thorough: bool = False) -> Evidence:
        from cudalock.binary.conda_archive import CondaArchive
        from cudalock.evidence.conda_reader import read_package

        with self._opened(record) as content:
            archive = CondaArchive(content, record.filename)
            return with_usual_code(read_package(read_record(record), archive, thorough=thorough))

    def sha256(self, record: Record) -> str:
        """Return a package's sha256.

        Old channels list only an MD5; the whole file then has to be read.
        """
        known = record.sha256 or (record.md5 and self._disk.get("conda-digests-v1", record.md5))
        if not known:
            with self._opened(record) as content:
                known = content.digest()[0]
            self._disk.put("conda-digests-v1", record.md5 or "", known)
        return str(known)

    @staticmethod
    def _restored(build: Evidence, facts: dict[str, object]) -> Evidence:
        restored = Evidence.from_dict(build.name, build.version, facts)
        return replace(restored, conda=True, pypi_names=build.pypi_names)

    @contextlib.contextmanager
    def _opened(self, record: Record) -> Iterator[Content]:
        url = self._http.credentials.learn(record.url)
        content = Content(File(record.filename, url, record.sha256, record.size), self._http)
        try:
            yield content
        except DamagedFile as error:
            message = f"cannot read {record.filename}: {error}"
            fix = f"if the file itself is broken, leave it out with {record.name}!={record.version}"
            raise Undetermined(Finding("damaged-file", "error", message, fix)) from None
        finally:
            content.close()
