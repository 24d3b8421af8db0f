"""The secrets that go with addresses. They stay here, and the rest of cudalock sees none."""

from __future__ import annotations

import itertools
import os
import re
import shutil
import subprocess
import threading
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit, urlunsplit

from cudalock.core.findings import bad_input
from cudalock.core.redaction import UnsetVariable, expand, redact, server_of, with_placeholders

_KEYRING_SECONDS = 60


class Login(NamedTuple):
    """A user and a password."""

    user: str
    password: str

    def put_into(self, url: str) -> str:
        """Return an address with this login in it, for another program that is to fetch it."""
        return url.replace("://", f"://{quote(self.user, '')}:{quote(self.password, '')}@", 1)


class _Address(NamedTuple):
    """An address that the user wrote."""

    written: str
    public: str
    real: str
    """Expanded, and without its login."""
    login: Login | None


class Credentials:
    """The secrets of the addresses that the user wrote. Safe to share between threads."""

    def __init__(self, *, keyring: bool) -> None:
        self._keyring = keyring
        self._places: dict[str, _Address] = {}
        self._signed: dict[str, str] = {}
        self._from_keyring: dict[tuple[str, str], Login | None] = {}
        self._lock = threading.Lock()

    def learn(self, written: str) -> str:
        """Keep the secrets of an address for all below it, and return it without them."""
        if written.startswith("file:"):
            return written
        public = redact(written, values=False)
        if written not in self._places:
            real, login = split_login(expanded(written))
            place = _Address(written, public.rstrip("/"), real.rstrip("/"), login)
            with self._lock:
                self._places = {**self._places, written: place}
        return public

    def real_address(self, url: str) -> str:
        """Return what to ask a server for: with variables, tokens and signatures, but no login."""
        if url in self._signed:
            return self._signed[url]
        if place := self._place_above(url):
            return place.real + expanded(url.removeprefix(place.public))
        return split_login(expanded(url))[0]

    def is_secret(self, url: str) -> bool:
        """Tell whether the real address holds more than this one, besides a login."""
        return self.real_address(url) != url

    def has_secrets(self, url: str) -> bool:
        """Tell whether an answer to this address could repeat a variable's value or a token."""
        place = self._place_above(url)
        return self.is_secret(url) or bool(place and "${" in place.written)

    def public_address(self, link: str, asked: str) -> str:
        """Restate an address that a server gave in its answer to `asked`."""
        place = self._place_above(asked)
        written = place.written if place else asked
        link = with_placeholders(link, written)
        for token in re.findall(r"/t/[^/]+", written):
            if token not in asked:
                link = link.replace(token, "")
        return redact(link, values=False)

    def public_link(self, link: str, page: str, filename: str) -> tuple[str, bool]:
        """Restate a page's link to a file, and say whether only the page can give it again.

        Any query may be a signature, so none is kept.
        """
        link = split_login(link)[0]
        public = self.public_address(link.partition("?")[0], page)
        if _resolved(self.real_address(public)) == _resolved(link.replace("${", "$%7B")):
            return public, False
        if unquote(public.rpartition("/")[2]) != filename:  # the query told the files apart
            public = f"{public}/{quote(filename)}"
        self._signed[public] = link
        return public, True

    def logins(self, url: str) -> Iterator[Login | None]:
        """Yield what to try for an address, likeliest first. None leaves it to ~/.netrc.

        An address gets the login of the longest written address above it. Files often lie beside
        their index, so one that is below none gets those of its server, nearest first.
        """
        real = self.real_address(url)
        places = self._places_on(server_of(real))
        places.sort(key=lambda place: (-_shared_parts(place.real, real), place.login is None))
        if places and places[0].login and _is_below(real, places[0].real):
            places = places[:1]
        own = split_login(expanded(url))[1]  # a variable may hold a whole address
        written = [own] if own else [place.login for place in places]
        yield from dict.fromkeys(written or [None])
        nearest = places[0] if places else _Address(url, url, real, None)
        if self._keyring and not (nearest.login and nearest.login.password):
            user = nearest.login.user if nearest.login else ""
            for service in (f"{nearest.real}/", nearest.real, urlsplit(real).netloc):
                if login := self._ask_keyring(service, user):
                    yield login
                    return

    def may_need_trial(self, url: str) -> bool:
        """Tell whether another login than the first could be the right one."""
        server = server_of(self.real_address(url))
        logins = {place.login for place in self._places_on(server)}
        lacks_password = not all(login and login.password for login in logins or [None])
        return len(logins) > 1 or bool(lacks_password and self._keyring and shutil.which("keyring"))

    def _places_on(self, server: str) -> list[_Address]:
        return [place for place in self._places.values() if server_of(place.real) == server]

    def _place_above(self, url: str) -> _Address | None:
        above = (place for place in self._places.values() if _is_below(url, place.public))
        return max(above, key=lambda place: (len(place.public), len(place.written)), default=None)

    def _ask_keyring(self, service: str, user: str) -> Login | None:
        with self._lock:
            if (service, user) not in self._from_keyring:
                self._from_keyring[service, user] = _run_keyring(service, user)
            return self._from_keyring[service, user]


def expanded(template: str) -> str:
    """Fill in an address's placeholders, or say which variable is missing."""
    try:
        return expand(template)
    except UnsetVariable as error:
        raise bad_input(f"{error}\nit is part of the address {template}") from None


def split_login(url: str) -> tuple[str, Login | None]:
    """Return an address without its user and password, and those."""
    parts = urlsplit(url)
    if parts.username is None:
        return url, None
    login = Login(unquote(parts.username), unquote(parts.password or ""))
    return url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1), login


def _is_below(url: str, above: str) -> bool:
    return f"{url}/".startswith(f"{above}/")


def _shared_parts(one: str, other: str) -> int:
    pairs = zip(one.split("/"), other.split("/"), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _resolved(url: str) -> str:
    parts = urlsplit(url)
    return urlunsplit(parts._replace(path=os.path.normpath(parts.path)))


def _run_keyring(service: str, user: str) -> Login | None:
    """Ask the `keyring` command as uv does. Without a user, it prints that on a line before."""
    command = ["keyring", "get", service]
    command += [user] if user else ["--mode", "creds"]
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=_KEYRING_SECONDS,
            check=True,
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    lines = done.stdout.splitlines()
    if user:
        lines.insert(0, user)
    return Login(*lines) if len(lines) == 2 else None
