"""Which variables an input would send to which servers."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from cudalock.core.redaction import PLACEHOLDER, address_in, expand, is_set, server_of
from cudalock.index.sources import Sources
from cudalock.request.model import Request

_USUAL_PORTS = {"http": 80, "https": 443, "ssh": 22}
_HOST_FROM_VARIABLE = re.compile(r"\$\{\w+\}(:([0-9]+|\$\{\w+\}))?")


class Sending(NamedTuple):
    """One variable that a project's files would send to one address."""

    variable: str
    address: str
    """With its placeholders."""
    origin: str
    is_login: bool

    @property
    def host(self) -> str:
        """The host as the file writes it, which holds no variable's value."""
        return _written_host(self.address)


def written_addresses(request: Request) -> list[str]:
    """Every remote address in a request, as it was written."""
    urls = [source.url for source in request.options.origins or ()]
    urls += [spec.channel for spec in request.conda if spec.channel]
    urls += [direct.url for direct in (*request.direct, *request.reserved)]
    urls += [address_in(line).partition("#")[0].partition("::")[0] for line in request.unread]
    urls += filter(None, [request.options.torch_index, request.options.vendors])
    return [url for url in dict.fromkeys(urls) if _is_remote(url)]


def variables_sent(addresses: Iterable[str], servers: Collection[str]) -> set[str]:
    """As the lock's key `sends` lists them. Addresses on other servers do not count."""
    return {
        f"{name} to {server_of(url)}"
        for url in addresses
        if server_of(url) in servers
        for name in PLACEHOLDER.findall(url)
    }


def sendings_in(request: Request, used: Sources) -> Iterator[Sending]:
    """Yield what a solve would send for a project's files. Flags may replace its sources."""
    options = request.options
    tied = [line.index for line in (*request.wanted, *request.ties) if line.index]
    asked = {*(source.url for source in used.all), *tied, *(options.channels or ())}
    for source in options.origins or ():
        if source.scope == "project" and source.url in asked:
            yield from sendings_to(source.url, source.origin)
            if source.login_from and _is_remote(source.url):
                yield Sending(source.login_from, source.url, source.origin, is_login=True)
    for mirror in filter(None, [options.torch_index, options.vendors]):
        yield from sendings_to(mirror, "the input")
    places = [(direct.url, direct.origin) for direct in (*request.direct, *request.reserved)]
    places += [(spec.channel, spec.origin) for spec in request.conda if spec.channel]
    for url, origin in places:
        lines = [line for place, line in request.templates if place == origin]
        yield from sendings_to(url, origin, *lines)
    # An index is asked for each name, and a variable may give one.
    indexes = [*tied, *(source.url for source in used.indexes if source.scope == "project")]
    for origin, line in request.templates:
        name = re.split(r"[\s\[=<>!~;@]", line)[0]
        if "${" in name and any(wanted.origin == origin for wanted in request.wanted):
            for index in indexes:
                yield from sendings_to(index, origin, name)


def sendings_to(address: str, origin: str, *lines: str) -> Iterator[Sending]:
    """Yield the variables of an address, and of the lines that it was made from.

    Where a variable gives the host itself, the user has chosen that host, and nothing is yielded.
    """
    if not _is_remote(address) or _has_host_from_variable(address):
        return
    text = " ".join([address, *lines])
    outside_login = PLACEHOLDER.findall(re.sub(r"(?<=://)[^/\s]*@", "", text))
    for name in dict.fromkeys(PLACEHOLDER.findall(text)):
        yield Sending(name, address, origin, is_login=name not in outside_login)


def hosts_in(texts: Iterable[str]) -> tuple[str, ...]:
    """Return the host and port of the address in each text that has one."""
    addresses = (address_in(text) for text in texts)
    return tuple(host_of(url) for url in addresses if _is_remote(url) and is_set(url))


def host_of(address: str) -> str:
    """Return the host that an address leads to, as `host:port`."""
    real = expand(address)
    try:
        parts = urlsplit(real)
        port = parts.port or _USUAL_PORTS.get(parts.scheme.rpartition("+")[2], 0)
    except ValueError:
        return _written_host(address)
    if "\\" in parts.netloc:  # programs disagree on where such a host starts
        return _written_host(address)
    return f"{(parts.hostname or '').lower()}:{port}"


def _has_host_from_variable(address: str) -> bool:
    """Tell whether a variable gives the host. If it is empty, git takes the host from the path."""
    if not _HOST_FROM_VARIABLE.fullmatch(_written_host(address)):
        return False
    return not (is_set(address) and re.match(r"[\w+]+:///", expand(address)))


def _written_host(address: str) -> str:
    """Return the host and port as they are written. An odd login stays, so that it is seen."""
    authority = re.split(r"[/?#]", re.sub(r"^[\w+]+://", "", address))[0]
    if "\\" in authority or "://" not in address:
        return authority
    return authority.rpartition("@")[2]


def _is_remote(url: str) -> bool:
    return bool(server_of(url)) and not url.startswith("file:")
