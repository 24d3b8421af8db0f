"""The hosts that the user allows to be sent the variables which a project's files name."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cudalock.core.findings import BadInput, Finding
from cudalock.core.redaction import is_set
from cudalock.files.storage import read_text, write_text
from cudalock.index.condarc import conda_settings
from cudalock.request.model import Options
from cudalock.request.sent_variables import Sending, host_of, hosts_in
from cudalock.request.values import parse_host
from cudalock.system import places

_VARIABLE = "CUDALOCK_SEND_TO"
_MIRROR_VARIABLES = ("CUDALOCK_TORCH_INDEX", "CUDALOCK_VENDORS")


class UnconfirmedHost(BadInput):
    """A variable would go to a host that only the project names."""


@dataclass(frozen=True, slots=True)
class Consent:
    """Decides whether a variable may be sent, and asks the user where nothing says so."""

    own_options: Callable[[], Options]
    """Gives the flags, with the tools' settings applied."""
    confirm: Callable[[str], bool]

    def check(self, sendings: Iterable[Sending]) -> None:
        """Raise UnconfirmedHost unless each variable may go where it is to go."""
        waiting = [sending for sending in sendings if is_set(sending.address)]
        if not waiting:
            return
        options = self.own_options()
        refused: dict[str, Sending] = {}
        for sending in waiting:
            line = f"{sending.host} {sending.variable}"
            if line in refused or line in _remembered() or _is_named(sending, options):
                continue
            if self.confirm(f"{_describe(sending)}. Allow that, from now on?"):
                _remember(line)
            else:
                refused[line] = sending
        if refused:
            raise UnconfirmedHost(_refusal(list(refused.values())))


def _is_named(sending: Sending, options: Options) -> bool:
    """Tell whether a flag or a setting of this machine names the host."""
    host = host_of(sending.address)
    given = ",".join([*(options.send_to or ()), os.environ.get(_VARIABLE, "")])
    allowed = {parse_host(text, Path()) for text in re.findall(r"[^\s,]+", given)}
    allowed.update(hosts_in(_own_addresses(options, for_login=sending.is_login)))
    return not allowed.isdisjoint([host, host.rpartition(":")[0], sending.host.lower()])


def _own_addresses(options: Options, *, for_login: bool) -> Iterator[str]:
    """Yield the addresses that flags and this machine's settings name.

    The machine's default index counts only for a login. It is often a mirror of the public
    index, which passes the paths that it is asked for on to others.
    """
    for source in options.origins or ():
        is_mirror = source.scope == "machine" and source.url == options.mirror_url
        if source.scope != "project" and (for_login or not is_mirror):
            yield source.url
    yield from filter(None, [options.torch_index, options.vendors])
    yield from (os.environ.get(name, "") for name in _MIRROR_VARIABLES)
    conda = conda_settings(isolated=bool(options.isolated))
    yield str(conda.get("channel_alias") or "")
    for name in [*conda.listed("channels"), *conda.listed("default_channels")]:
        yield from (channel.location for channel in conda.resolve(name))


def _describe(sending: Sending) -> str:
    return f"{sending.origin} would send {sending.variable} to {sending.host}"


def _refusal(sendings: list[Sending]) -> Finding:
    hosts = list(dict.fromkeys(sending.host for sending in sendings))
    lines = [*map(_describe, sendings), "only the project names that host, so nothing was sent"]
    flags = " ".join(f"--send-to {shlex.quote(host)}" for host in hosts)
    fix = f"if you trust it, pass {flags}\nor set {_VARIABLE}={shlex.quote(','.join(hosts))}"
    return Finding("unconfirmed-host", "error", "\n".join(lines), fix)


def _answers_file() -> Path:
    return places.user_settings() / "cudalock" / "send-to.txt"


def _remembered() -> list[str]:
    """Return what was allowed at a prompt: on each line, a host and a variable."""
    path = _answers_file()
    return read_text(path).splitlines() if os.path.isfile(path) else []


def _remember(line: str) -> None:
    path = _answers_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path.resolve(), "\n".join([*_remembered(), line, ""]))
