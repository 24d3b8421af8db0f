"""Talking to worker.py."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import subprocess
import tempfile
from types import TracebackType
from typing import Any

from cudalock.core.findings import Finding, Undetermined
from cudalock.core.redaction import redact
from cudalock.files.storage import cache_dir, writable
from cudalock.index.condarc import CondaSettings, conda_settings
from cudalock.index.sources import Network
from cudalock.system.children import dying_with_parent, tie
from cudalock.system.process import own_command


class RattlerFailed(Undetermined):
    """The worker reported an error, or stopped."""

    def __init__(self, detail: str) -> None:
        self.detail = redact(detail)
        super().__init__(Finding("system-error", "error", f"py-rattler failed: {self.detail}"))


class Rattler:
    """A worker process, which lasts as long as the `with` block."""

    def __init__(self, network: Network, *, show_progress: bool = False) -> None:
        self.settings = conda_settings(isolated=network.isolated)
        self._log = None if show_progress else tempfile.TemporaryFile()  # noqa: SIM115
        arguments = [
            writable(cache_dir() / "conda"),
            "--offline" if network.offline else "--online",
        ]
        self._process = subprocess.Popen(
            [*own_command("cudalock.index.rattler.worker"), *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            encoding="utf-8",
            env=_environment(network, self.settings),
            preexec_fn=dying_with_parent(),
        )
        tie(self._process)

    def __enter__(self) -> Rattler:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._process.kill()
        with contextlib.suppress(OSError), self._process:  # which closes the pipes, and waits
            pass
        if self._log:
            self._log.close()

    def ask(self, do: str, **job: Any) -> dict[str, Any]:
        """Have the worker do a job, which is one of its methods, and return the answer."""
        assert self._process.stdin
        assert self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps({"do": do, **job}), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        if not line.endswith("\n"):
            status = self._process.wait()
            raise RattlerFailed(f"it stopped with status {status}: {self._last_words()}")
        answer: dict[str, Any] = json.loads(line)
        if "error" in answer:
            if full := re.search("No space left on device|Disk quota exceeded", answer["error"]):
                raise OSError(errno.ENOSPC, full[0])
            raise RattlerFailed(answer["error"])
        return answer

    def _last_words(self) -> str:
        if self._log is None:
            return "see above"
        self._log.seek(0)
        return self._log.read().decode(errors="replace").strip().rpartition("\n")[2]


def _environment(network: Network, settings: CondaSettings) -> dict[str, str]:
    env = network.environment()
    if os.path.isfile(bundle := os.path.expanduser(str(settings.get("ssl_verify")))):
        env["SSL_CERT_FILE"] = bundle
    proxies = settings.get("proxy_servers") or {}
    if network.offline:
        # Its installer has no such switch, but cannot get past a proxy that is not there.
        proxies = dict.fromkeys(("http", "https"), "http://127.0.0.1:0")
        env.update(no_proxy="", NO_PROXY="")
    for scheme in {"http", "https"} & proxies.keys():
        env[f"{scheme}_proxy"] = env[f"{scheme.upper()}_PROXY"] = str(proxies[scheme])
    return env
