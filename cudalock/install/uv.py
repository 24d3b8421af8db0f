"""Running uv: its commands, its progress bars, and its errors as findings."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import tomli_w

from cudalock.build.uv_settings import uv_command, uv_environment
from cudalock.core.findings import CudalockError, Finding, Refused, Undetermined
from cudalock.core.redaction import redact
from cudalock.index.sources import Sources
from cudalock.lock.model import LockedPackage
from cudalock.logs.causes import find_causes
from cudalock.system import children
from cudalock.system.files import secret_file
from cudalock.system.process import open_terminal

AS_LISTED = ("--no-deps", "--require-hashes", "--preview-features", "pylock")
_MOST_LINES = 30
# After the bars comes a list of every URL, or an error, which cudalock words itself.
_ENDINGS = (b"Prepared ", b"Installed ", b"error:", "\N{MULTIPLICATION SIGN}".encode())
_LINE_START = re.compile(rb"(?<=\n)|(?<=\x1b\[2K)")
_COLOUR = re.compile(rb"\x1b(\[[0-9;]*m|\[?[0-9;]*$)")
_CHATTER = re.compile(rb"(\x1b\[2m)?Using C?Python [^\n]*\n")
_MOST_KEPT = 1 << 20


class _Cause(NamedTuple):
    pattern: str
    failure: type[CudalockError]
    code: str
    headline: str
    fix: str


# The first row whose pattern is in uv's output applies.
_CAUSES = [
    _Cause(
        r"hash mismatch|size mismatch",
        Refused,
        "hash-mismatch",
        "a file is not the one that was locked",
        "if it was replaced on purpose, lock it again with `cudalock solve --upgrade-package NAME`",
    ),
    _Cause(
        r"no space left|disk quota|read-only file system|permission denied \(os error",
        Undetermined,
        "system-error",
        "the packages could not be written",
        "make room, or choose other folders with --prefix and CUDALOCK_CACHE_DIR",
    ),
    _Cause(
        r"build backend returned an error",
        Refused,
        "build-failed",
        "a source package did not build",
        "install what its build asks for, or lock a release that has a wheel",
    ),
    _Cause(
        r"\b40[13] (unauthorized|forbidden)",
        Undetermined,
        "network",
        "the server refused a download",
        "a lock holds no credentials: set the input's variables, or use ~/.netrc or the keyring",
    ),
    _Cause(
        r"network (connectivity is|was) disabled",
        Undetermined,
        "network",
        "a file is not in the cache, and the network may not be used",
        "install once without --offline",
    ),
    _Cause(
        r"failed to (download|fetch)|error sending request|request failed",
        Undetermined,
        "network",
        "a download failed",
        "check the connection and run the command again",
    ),
    _Cause(
        r"failed to build",
        Refused,
        "build-failed",
        "a source package did not build",
        "lock a release that has a wheel",
    ),
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Uv:
    """uv, with the settings of one install."""

    scratch: Path
    lock_dir: Path
    offline: bool
    terminal: Callable[[bytes], None] | None
    no_build: bool = False
    sources: Sources
    """For build requirements."""
    silent_servers: set[str] = field(default_factory=set)
    """Those that were found to be down. uv then does not try again and again."""
    platform: str | None = None
    """Set to accept wheels that this machine's own tags would rule out."""

    def create_venv(self, root: Path, python: Path) -> None:
        """Make a venv in a folder that may exist."""
        # Relocatable scripts keep working when the project is moved or mounted elsewhere.
        options = ["--no-project", "--allow-existing", "--relocatable", "--prompt", "cudalock"]
        self._run(["venv", *options, "--python", python, root])

    def install(self, packages: Sequence[LockedPackage], python: Path, *options: str) -> None:
        """Install exactly these files, each checked against its hash."""
        if not packages:
            return
        checks = list(AS_LISTED)
        if self.no_build:
            checks.append("--no-build")
        if self.platform:
            checks += ["--python-platform", self.platform]
        builds = any(package.source != "wheel" for package in packages)
        listing = self.scratch / "pylock.toml"
        with secret_file(listing, pylock_of(map(self._entry, packages))):  # it may hold logins
            # uv splits the value of -r at spaces.
            arguments = ["pip", "install", *checks, *options, "--python", str(python)]
            self._run([*arguments, "-r", listing.name], with_sources=builds)

    def forget(self, names: Collection[str]) -> None:
        """Take packages out of the cache, unless another uv is using it, as `uv run` does."""
        with contextlib.suppress(CudalockError):
            self._run(["cache", "clean", *sorted(names)], UV_LOCK_TIMEOUT="1")

    def _entry(self, package: LockedPackage) -> dict[str, object]:
        archive: dict[str, object] = {"hashes": {"sha256": package.sha256}}
        if package.path:
            archive["path"] = os.path.normpath(self.lock_dir.resolve() / package.path)
        else:
            archive["url"] = package.url
        return {"name": package.name, "version": package.version, "archive": archive}

    def _run(
        self, arguments: Sequence[str | Path], *, with_sources: bool = False, **variables: str
    ) -> None:
        """Run uv, and raise a finding if it fails.

        Only a build needs sources, and uv would read pages of links even without one.
        """
        sources = self.sources if with_sources else Sources(network=self.sources.network)
        env = uv_environment(sources, self.scratch / "own-cache") | variables
        if self.silent_servers:
            env |= {"UV_HTTP_RETRIES": "0", "UV_HTTP_TIMEOUT": "15"}
        command = [*uv_command(), *arguments]
        if self.offline:
            command.append("--offline")
        if self.terminal and "install" in arguments[:2]:
            status, output = _run_with_bars(command, self.scratch, env, self.terminal)
        else:
            status, output = children.run(command, self.scratch, env)
        if status:
            raise _explain_failure(status, output.decode(errors="replace"))


def pylock_of(entries: Iterable[Mapping[str, object]]) -> bytes:
    """Return a pylock file for uv to install with the options `AS_LISTED`.

    Given one, uv resolves nothing. So it does not parse the packages' requirements, which old ones
    may have misspelt, and no character in a path is special.
    """
    document = {"lock-version": "1.0", "created-by": "cudalock", "packages": list(entries)}
    return tomli_w.dumps(document).encode()


def _explain_failure(status: int, output: str) -> CudalockError:
    """Turn the output of a uv that failed into a finding."""
    text = redact(re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", output).replace("\r", "\n"))
    error = re.search(r"(?ms)^\s*(error:|\N{MULTIPLICATION SIGN}).*", text)
    lines = [line.strip() for line in (error[0] if error else text).splitlines()]
    lines = [line for line in lines if line] or [f"uv ended with status {status}"]
    words = " ".join(" ".join(lines).split()).lower()
    if len(lines) > _MOST_LINES:  # a build's log ends with its cause
        lines = [*lines[:3], "...", *lines[4 - _MOST_LINES :]]
    detail = "\n".join(lines)
    for pattern, failure, code, headline, fix in _CAUSES:
        if re.search(pattern, words):
            if code == "build-failed":
                for cause in find_causes([text], "the build")[:1]:
                    code = cause.finding.code
                    fix = cause.finding.fix
                    headline += f": {cause.finding.message}"
            return failure(Finding(code, "error", f"{headline}\n{detail}", fix))
    return Refused(Finding("install-failed", "error", f"uv could not install the lock\n{detail}"))


class BarFilter:
    """Passes uv's output on until the bars end, wherever the reads happen to split it."""

    def __init__(self, show: Callable[[bytes], None]) -> None:
        self._show = show
        self._line = b""
        self._shown = 0
        self._ended = False

    def feed(self, chunk: bytes) -> None:
        """Take the next piece of output, and show what is known to belong to the bars."""
        if self._ended:
            return
        output = self._line + chunk
        shown = self._shown
        start = ready = 0
        for line in _LINE_START.split(output):
            text = _COLOUR.sub(b"", line).lstrip(b" ")
            if text.startswith(_ENDINGS):
                self._ended = True
                break
            start += len(line)
            if not any(ending.startswith(text) for ending in _ENDINGS):
                ready = start
        self._line = line
        self._shown = max(0, max(ready, shown) - (len(output) - len(line)))
        if ready > shown:
            self._show(output[shown:ready])


def _run_with_bars(
    command: Sequence[str | Path], cwd: Path, env: Mapping[str, str], show: Callable[[bytes], None]
) -> tuple[int, bytes]:
    """Run uv, show its progress bars, and return its status and output.

    uv draws bars only on a terminal, so it gets one of its own, as large as the user's.
    """
    ours, theirs = open_terminal()
    kept = bytearray()
    bars = BarFilter(show)
    with (
        open(ours, "rb", buffering=0) as screen,
        open(theirs, "wb", buffering=0) as far_end,
        children.started(command, cwd, env, far_end) as child,
    ):
        far_end.close()  # or the reads would never end
        while chunk := _read(screen.fileno()):
            bars.feed(_CHATTER.sub(b"", chunk))
            kept += chunk
            del kept[:-_MOST_KEPT]
    return child.returncode, bytes(kept)


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 65536)
    except OSError:  # how Linux reports that the other side has closed
        return b""
