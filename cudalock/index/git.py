"""Fetching git repositories into the cache."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from cudalock.core.findings import Finding, Refused, Undetermined
from cudalock.core.redaction import redact, server_of
from cudalock.files.storage import cache_dir, writable
from cudalock.index.credentials import expanded, split_login
from cudalock.index.sources import Network
from cudalock.index.trees import DEEPEST, too_deep
from cudalock.system.children import dying_with_parent
from cudalock.system.locking import exclusive
from cudalock.system.process import user_id

_BRANCHES_AND_TAGS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
_WANTED = "refs/cudalock/wanted"


# git would show a password in an address on its helpers' command lines, so this reads variables.
_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$CUDALOCK_USER" "$CUDALOCK_PASSWORD"; }; f'
# git also gives its transport the address as an argument. This one is given the public address,
# and has git's own transport look up the real one in the setting whose number is filled in.
_TRANSPORT = (
    '!f() {{ GIT_CONFIG_KEY_{}="url.$CUDALOCK_ADDRESS.insteadOf" exec git remote-http "$2"; }}; f'
)


class Repository:
    """A repository, at an address that may hold credentials and placeholders."""

    def __init__(self, url: str, network: Network) -> None:
        self.address = redact(url, values=False)
        self._url = url
        self._network = network
        self._store = _store(self.address)

    def resolve_commit(self, ref: str | None) -> str:
        """Return the commit that a branch, tag or short hash names now, or the default branch's."""
        store = self._store
        name = ref or "HEAD"
        if re.fullmatch("[0-9a-f]{40}", name):
            return name
        alias = f"{_WANTED}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
        with _locked(store):
            if not self._network.offline and self._fetch("--tags", f"+{name}:{alias}").returncode:
                self._fetch_everything()
                _git(store, "update-ref", "-d", alias)
            for candidate in (alias, name):
                found = _git(store, "rev-parse", "--verify", "--quiet", f"{candidate}^{{commit}}")
                if not found.returncode:
                    return found.stdout.strip()
        if self._network.offline:
            raise _offline(self.address)
        message = f"{self.address} has no branch, tag or commit {name}"
        raise Refused(Finding("unresolvable-spec", "error", message))

    def checkout(self, commit: str) -> Path:
        """Return a working tree with its submodules. It is shared, so build only in a copy."""
        store = self._store
        tree = store.with_name(f"{store.name}-{commit}")
        with _locked(store):
            # A purge of scratch storage may have taken some of its files.
            if (
                tree.exists()
                and not _git(tree, "diff", "--quiet", "--diff-filter=D", commit).returncode
            ):
                return tree
            shutil.rmtree(tree, ignore_errors=True)
            if _git(store, "cat-file", "-e", f"{commit}^{{commit}}").returncode:
                if self._network.offline:
                    raise _offline(self.address)
                self._fetch_everything()
                self._fetch("--no-tags", commit)  # it may be on no branch
            self._check_depth(commit)
            draft = tree.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            _git(store, "clone", "--no-checkout", "--", str(store), str(draft))
            if _git(draft, "checkout", "--detach", commit).returncode:
                message = f"{self.address} has no commit {commit}"
                raise Refused(Finding("unresolvable-spec", "error", message))
            _git(draft, "remote", "set-url", "origin", self.address)  # submodules may be relative
            done = self._online(draft, "submodule", "update", "--init", "--recursive")
            if done.returncode:
                raise _unreachable(f"the submodules of {self.address}", done.stderr)
            draft.rename(tree)
        return tree

    def _check_depth(self, commit: str) -> None:
        folders = _git(self._store, "ls-tree", "-rdz", "--name-only", commit).stdout.split("\0")
        for folder in folders:
            if folder.count("/") >= DEEPEST:
                raise too_deep(self.address, folder.partition("/")[0])

    def _fetch_everything(self) -> None:
        if (done := self._fetch("--prune", *_BRANCHES_AND_TAGS)).returncode:
            raise _unreachable(self.address, done.stderr)

    def _fetch(self, option: str, *refspecs: str) -> subprocess.CompletedProcess[str]:
        try:
            return self._online(self._store, "fetch", option, "--", self.address, *refspecs)
        finally:
            (self._store / "FETCH_HEAD").unlink(missing_ok=True)  # it has the real address

    def _online(self, folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run git with the network and the credentials.

        git is given the public address, and learns the rest from its variables.
        """
        env = self._network.environment()
        real = expanded(self._url)
        if real.startswith("http"):
            real, login = split_login(real)
            if login:
                env |= {"CUDALOCK_USER": login.user, "CUDALOCK_PASSWORD": login.password}
                scope = f"credential.{server_of(real)}.helper"
                # The empty value drops the user's own helpers, which would store the password.
                arguments = ("-c", f"{scope}=", "-c", f"{scope}={_HELPER}", *arguments)
        if real != self.address:
            count = int(env.get("GIT_CONFIG_COUNT") or 0)
            if real.startswith("http"):
                env["CUDALOCK_ADDRESS"] = real
                real = f"cudalock::{self.address}"
                alias = f"alias.remote-cudalock={_TRANSPORT.format(count)}"
                arguments = ("-c", alias, "-c", "protocol.cudalock.allow=always", *arguments)
            env[f"GIT_CONFIG_KEY_{count}"] = f"url.{real}.insteadOf"
            env[f"GIT_CONFIG_VALUE_{count}"] = self.address
            env["GIT_CONFIG_COUNT"] = str(count + 1)
        return _git(folder, *arguments, env=env)


def _store(address: str) -> Path:
    """Return the cache's folder for a repository.

    Each user has their own, since git refuses a repository that another owns.
    """
    name = hashlib.sha256(f"{address} {user_id()}".encode()).hexdigest()[:16]
    store = writable(cache_dir() / "git") / name
    store.mkdir(parents=True, exist_ok=True)
    return store


@contextlib.contextmanager
def _locked(store: Path) -> Iterator[None]:
    """Wait for sole use of a repository's store, and create the store if it is new."""
    with exclusive(store.with_suffix(".lock"), on_wait=lambda: None):
        if not (store / "HEAD").exists():
            _git(store, "init", "--bare")
        yield


def _git(
    folder: Path, *arguments: str, env: Mapping[str, str] = os.environ
) -> subprocess.CompletedProcess[str]:
    # A hook that runs cudalock has variables that point git at the user's own repository.
    local = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
    env = {name: value for name, value in env.items() if name not in local}
    try:
        return subprocess.run(
            ["git", "-C", folder, *arguments],
            env={"GIT_TERMINAL_PROMPT": "0", **env, "GIT_CEILING_DIRECTORIES": str(folder.parent)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            preexec_fn=dying_with_parent(),
        )
    except FileNotFoundError:
        message = "a package comes from a git repository, and git is not installed"
        raise Undetermined(Finding("system-error", "error", message, "install git")) from None


def _unreachable(what: str, output: str) -> Undetermined:
    fatal = (line for line in output.splitlines() if line.startswith("fatal:"))
    message = f"cannot fetch {what}\n{next(fatal, output.strip())}"
    fix = "check the address, and that git can clone it"
    return Undetermined(Finding("network", "error", message, fix))


def _offline(url: str) -> Undetermined:
    message = f"{url} is not in the cache"
    return Undetermined(Finding("network", "error", message, "run once without --offline"))
