"""Asking vendors' own hosts, or a mirror of them all, which has each as URL/HOST/PATH."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from cudalock.index.cache import Cache
from cudalock.index.files import File, local_path
from cudalock.index.finder import Finder
from cudalock.index.http import BRIEF, CONNECTIONS, FetchFailed, Http, network_error

LIVE = "on"
"""In place of a mirror's address: the hosts themselves."""
_MISSING = (404, 410)
_DOCUMENTS = "vendor-documents-v1"
_T = TypeVar("_T")


class Vendors:
    """Asks vendors' hosts. Each address is asked once, and a host that has failed no more."""

    def __init__(self, root: str, finder: Finder, http: Http, cache: Cache) -> None:
        self._root = root if root == LIVE else http.credentials.learn(root).rstrip("/")
        self._finder = finder
        self._http = http
        self._cache = cache
        self._answers: dict[str, Any] = {}
        self._faults: dict[str, FetchFailed] = {}

    def linked_from(self, pages: Sequence[str]) -> list[File]:
        """Return the files on those of the pages that exist."""
        return [file for files in self._ask_all(self._page, pages) for file in files]

    def existing(self, addresses: Sequence[str]) -> list[File]:
        """Return the files at those of the addresses that exist."""
        return list(filter(None, self._ask_all(self._file, addresses)))

    def document(self, address: str) -> Any:
        """Return a JSON file that never changes; None if there is no such file."""
        return self._ask_all(self._document, [address])[0]

    def located(self, address: str) -> str:
        """Return where to ask for an address: at its host, or at the mirror."""
        if self._root == LIVE or address.startswith(f"{self._root}/"):
            return address
        return f"{self._root}/{address.partition('://')[2]}"

    def _ask_all(self, ask: Callable[[str], _T], addresses: Sequence[str]) -> list[_T]:
        def answer(address: str) -> _T:
            host = urlsplit(address).netloc
            if address not in self._answers:
                if host in self._faults:
                    raise self._faults[host]
                try:
                    self._answers[address] = ask(self.located(address))
                except FetchFailed as fault:
                    self._faults.setdefault(host, fault)
                    raise
            known: _T = self._answers[address]
            return known

        with ThreadPoolExecutor(CONNECTIONS) as pool:
            return list(pool.map(answer, addresses))

    def _page(self, url: str) -> list[File]:
        # A link that leaves the mirror, as to a release on GitHub, is led back into it.
        mirror = urlsplit(self._root).netloc
        files = []
        for file in self._finder.links_on(url):
            if urlsplit(file.url).netloc != mirror:
                file = file._replace(url=self.located(file.url))
            files.append(file)
        return files

    def _file(self, url: str) -> File | None:
        file = File(unquote(url.rpartition("/")[2]), url.replace("+", "%2B"))
        if file.path:
            return file if file.path.is_file() else None
        headers = {"Accept-Encoding": "identity", "Range": "bytes=0-0"}
        accept = (200, 206, *_MISSING)
        answer = self._http.get(file.url, headers, accept=accept, patience=BRIEF, headers_only=True)
        return None if answer.status in _MISSING else file

    def _document(self, url: str) -> Any:
        if known := self._cache.get(_DOCUMENTS, url):
            return known
        if path := local_path(url):
            body = path.read_bytes() if path.is_file() else None
        else:
            answer = self._http.get(url, {}, accept=(200, *_MISSING), patience=BRIEF)
            body = None if answer.status in _MISSING else answer.body
        if body is None:
            return None
        try:
            document = json.loads(body)
        except ValueError:
            fix = "check whether the network wants you to sign in"
            raise network_error(url, "the answer is not JSON", fix) from None
        self._cache.put(_DOCUMENTS, url, document)
        return document
