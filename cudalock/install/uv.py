"""Running uv."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w

from cudalock.build.uv_settings import uv_command, uv_environment
from cudalock.core.findings import CudalockError
from cudalock.index.sources import Sources
from cudalock.install.terminal import run_with_bars
from cudalock.install.uv_failures import explain_failure
from cudalock.lock.model import LockedPackage
from cudalock.system import children
from cudalock.system.files import secret_file


@dataclass(frozen=True, slots=True, kw_only=True)
class Uv:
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
        # Relocatable scripts keep working when the project is moved or mounted elsewhere.
        options = ["--no-project", "--allow-existing", "--relocatable", "--prompt", "cudalock"]
        self._run(["venv", *options, "--python", python, root])

    def install(self, packages: Sequence[LockedPackage], python: Path, *options: str) -> None:
        if not packages:
            return
        # Given a pylock file, uv resolves nothing, and no character in a path is special.
        document = {
            "lock-version": "1.0",
            "created-by": "cudalock",
            "packages": [self._entry(package) for package in packages],
        }
        checks = ["--no-deps", "--require-hashes", "--preview-features", "pylock"]
        if self.no_build:
            checks.append("--no-build")
        if self.platform:
            checks += ["--python-platform", self.platform]
        builds = any(package.source != "wheel" for package in packages)
        listing = self.scratch / "pylock.toml"
        with secret_file(listing, tomli_w.dumps(document).encode()):  # addresses may hold logins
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
            status, output = run_with_bars(command, self.scratch, env, self.terminal)
        else:
            status, output = children.run(command, self.scratch, env)
        if status:
            raise explain_failure(status, output.decode(errors="replace"))
