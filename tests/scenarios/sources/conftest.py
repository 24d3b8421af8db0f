import base64
import json
import subprocess
import sys

import pytest
from uv import find_uv_bin

from support.server import IndexServer
from support.wheels import make_wheel


class Site:
    """A machine with a home folder, a public index that has six 1.0, and other indexes."""

    def __init__(self, machine, public, folder):
        self.machine, self.public, self.folder = machine, public, machine.folder
        self._outside, self._servers = folder, []
        self.home = folder / "home"
        self.home.mkdir()
        make_wheel(public.folder, "six", "1.0")
        for name in [n for n in machine.env if n.startswith(("XDG_", "CONDA", "MAMBA", "VIRTUAL"))]:
            del machine.env[name]
        del machine.env["UV_NO_CONFIG"]
        machine.env |= {
            "PIP_INDEX_URL": public.url,
            "XDG_CONFIG_HOME": str(self.home / ".config"),
            "XDG_CONFIG_DIRS": str(folder / "etc"),
            "CUDALOCK_SEND_TO": "127.0.0.1",
            "NETRC": str(self.home / "netrc"),
        }

    def index(self, *releases, login=None, tls=None):
        """Another index, with wheels such as `six 0.0.1`."""
        server = IndexServer(self._outside / f"index-{len(self._servers)}", tls)
        self._servers.append(server)
        server.authorization = login and basic(login)
        for release in releases:
            make_wheel(server.folder, *release.split())
        return server

    def write(self, name, text):
        """`; ` stands for a line break. A name that starts with ~ is in the home folder."""
        path = self.home / name[2:] if str(name).startswith("~/") else self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("; ", "\n") + "\n")
        return path

    def pip_conf(self, text):
        self.machine.env["PIP_CONFIG_FILE"] = str(self.write("~/pip.conf", f"[global]; {text}"))

    def solve(self, lines=None, flags="", name="environment.in", **env):
        if lines is not None:
            self.write(name, lines)
        return self.machine.run("solve", name, "--gpu", "none", "--json", *flags.split(), **env)

    def install(self, *flags, status=0, **env):
        result = self.machine.run("install", "--json", *flags, **env)
        assert result.status == status, result.output
        return result

    def installed(self):
        folders = self.folder.glob(".cudalock/default/lib/*/site-packages/*.dist-info")
        return dict(each.stem.split("-") for each in folders)

    @property
    def lock(self):
        return (self.folder / "cudalock.lock").read_text()

    @lock.setter
    def lock(self, text):
        (self.folder / "cudalock.lock").write_text(text)

    def by_pip(self, name="environment.in", python=sys.executable, **env):
        """What pip would install."""
        flags = "--dry-run --ignore-installed --quiet --no-cache-dir --disable-pip-version-check"
        command = [python, "-m", "pip", "install", *flags.split(), "--report", "-", "-r", name]
        report = json.loads(self._peer(command, env))
        return {each["metadata"]["name"]: each["metadata"]["version"] for each in report["install"]}

    def by_uv(self, *arguments, **env):
        """What uv would lock, with a local project's version given as `local`."""
        flags = ["--no-header", "--no-annotate", "--python", sys.executable]
        command = [find_uv_bin(), "pip", "compile", *flags, *(arguments or ["environment.in"])]
        lines = self._peer(command, env).splitlines()
        return dict(line.split("==") for line in lines if "==" in line)

    def _peer(self, command, env):
        # A proxy that is not there keeps a peer from the real index, whatever it makes of settings.
        closed = {"https_proxy": "http://127.0.0.1:1", "no_proxy": "127.0.0.1"}
        env = {**self.machine.env, **closed, **env}
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def leaks(self, secret):
        """The files in the project and the cache that hold a secret."""
        paths = (p for top in (self.folder, self._outside / "cache") for p in top.rglob("*"))
        files = (path for path in paths if path.is_file() and not path.is_symlink())
        return [
            path for path in files if secret in str(path) or secret.encode() in path.read_bytes()
        ]

    def close(self):
        for server in self._servers:
            server.close()


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


@pytest.fixture
def site(machine, server, tmp_path):
    made = Site(machine, server, tmp_path)
    yield made
    made.close()
