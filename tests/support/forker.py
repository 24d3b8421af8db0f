"""Starts cudalock's command line by forking a process that has already imported it.

Importing takes longer than most of the tests' commands. Each command still has its own process,
variables, folder and streams. A fork cannot change what is read when a process starts, so each
setting of those variables that keeps coming up gets its own forker.
"""

import atexit
import collections
import importlib
import json
import os
import subprocess
import sys
import tempfile
import threading

_READ_AT_START = ("LD_", "PYTHON", "LANG", "LC_", "TZ", "HOME", "TMPDIR", "GLIBC_")
_forkers = {}
_uses = collections.Counter()


def run_forked(arguments, cwd, env):
    """The exit status, stdout and stderr; None where a real start is cheaper or needed."""
    key = tuple(sorted(pair for pair in env.items() if pair[0].startswith(_READ_AT_START)))
    if threading.current_thread() is not threading.main_thread():
        return None
    _uses[key] += 1
    if _uses[key] == 4:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        start = "import runpy, sys; del sys.path[0]; runpy.run_path(sys.argv[1], {}, '__main__')"
        _forkers[key] = subprocess.Popen([sys.executable, "-c", start, __file__], env=env, **pipes)
        atexit.register(_forkers[key].communicate)
    if key not in _forkers:
        return None
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        job = [arguments, str(cwd), env, stdout.name, stderr.name]
        print(json.dumps(job, default=str), file=_forkers[key].stdin, flush=True)
        return int(_forkers[key].stdout.readline()), stdout.read(), stderr.read()


def _serve():
    from cudalock.cli import main
    from cudalock.cli.group import COMMANDS
    from cudalock.diagnosis.tables import signatures

    late = ["install.sync", "solve.conda.resolver", "index.session"]
    for name in [*(f"cli.{each}" for each in COMMANDS), *late, "host.driver"]:
        importlib.import_module(f"cudalock.{name}")
    for name in ("tomli_w", "yaml"):
        importlib.import_module(name)
    for name in ("families", "libraries", "toolkits", "gpus", "conda", "building"):
        getattr(importlib.import_module(f"cudalock.cuda.{name}"), f"{name}_table")()
    signatures()
    for line in sys.stdin:
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        arguments, cwd, env, *streams = json.loads(line)
        for number, path in enumerate([os.devnull, *streams]):
            os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        sys.argv = ["cudalock", *arguments]
        try:
            main()
        except SystemExit as end:
            sys.stdout.flush()
            os._exit(end.code)


if __name__ == "__main__":
    _serve()
