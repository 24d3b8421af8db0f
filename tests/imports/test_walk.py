"""The static check against Python itself: each case is also really imported."""

import subprocess
import sys

import pytest

from cudalock.diagnosis.imports import failed_use
from cudalock.imports.code import InstalledCode
from cudalock.imports.site import Site
from cudalock.imports.summary import summarize
from cudalock.imports.walk import Walk

LIB = {
    "lib/__init__.py": "from .inner import *\nold = 1",
    "lib/inner.py": "__all__ = ['starred']\nstarred = unlisted = 1",
    "lib/aged.py": "_deprecations = {'old': ('old is gone', None), 'aging': ('soon', 1)}\n"
    "def __getattr__(name):\n if _deprecations.get(name, (0, 0))[1]:\n  return 1\n"
    " raise AttributeError(name)",
    "lib/busy.py": "class A:\n locals()['a'] = 1",
}

GUARD = "is_lib_available, is_jax_available = lambda: True, lambda: False\n"

BROKEN = {
    "a name": ("from lib import gone", "lib.gone"),
    "a module": ("import lib.gone", "lib.gone"),
    "a package": ("import absent", "absent"),
    "through its own module": ("from . import part", "lib.gone"),
    "a base class": ("import lib\nclass A(lib.Gone): pass", "lib.Gone"),
    "a default": ("import lib as l\ndef f(a=l.gone): pass", "lib.gone"),
    "an annotation": ("import lib\ndef f(a: lib.gone): pass\nf.__annotations__", "lib.gone"),
    "try and finally": ("try:\n import lib.gone\nfinally:\n pass", "lib.gone"),
    "by string": ("import importlib\nimportlib.import_module('lib.gone')", "lib.gone"),
    "where a package is there": (f"{GUARD}if is_lib_available():\n from . import part", "lib.gone"),
    "unless a guard raises": (
        f"{GUARD}try:\n if not is_lib_available():\n  raise OSError\nexcept OSError:\n pass\n"
        "else:\n from . import part",
        "lib.gone",
    ),
    "on this Python": ("import sys\nif sys.version_info > (3, 7):\n import lib.gone", "lib.gone"),
    "a fallback too": (
        "try:\n import lib.first\nexcept ImportError:\n import lib.gone",
        "lib.gone",
    ),
    "beside a class's locals()": ("from lib.busy import gone", "lib.busy.gone"),
    "outside a star's list": ("from lib import unlisted", "lib.unlisted"),
    "a branch that is always taken": (
        "import typing\nif typing.TYPE_CHECKING:\n pass\nelse:\n import lib.gone",
        "lib.gone",
    ),
    "a withdrawn name": ("from lib.aged import old", "lib.aged.old"),
    "despite a patch inside it": ("import absent\nabsent.flag = 1", "absent"),
}

WHOLE = {
    "a star": ("from lib import starred", {}),
    "a deprecated name": ("from lib.aged import aging", {}),
    "a guard": ("try:\n import absent\nexcept ImportError:\n pass", {}),
    "a package that is not there": (f"{GUARD}if is_jax_available():\n from . import part", {}),
    "another Python": ("import sys\nif sys.version_info < (3, 7):\n import lib.gone", {}),
    "an unused fallback": ("try:\n import lib.inner\nexcept ImportError:\n import lib.gone", {}),
    "a fallback for an older Python": (
        "try:\n from collections.abc import Set\nexcept ImportError:\n from collections import Set",
        {},
    ),
    "a function": ("def f():\n import absent", {}),
    "a branch": ("import typing\nif typing.TYPE_CHECKING:\n import absent", {}),
    "late annotations": ("from __future__ import annotations\nimport lib\nx: lib.gone = 1", {}),
    "a short circuit": ("import lib\nx = lib.old or lib.gone", {}),
    "a rebound name": ("import lib\nlib = 1\nlib.real", {}),
    "a patch": ("import lib\nlib.gone = 1\nlib.gone", {}),
    "a hook": ("from lib import any", {"lib/__init__.py": "def __getattr__(name): return 1"}),
    "globals": ("from lib import ab", {"lib/__init__.py": "globals()['a' + 'b'] = 1"}),
    "a global statement": (
        "from lib import late",
        {"lib/__init__.py": "def f():\n global late\n late = 1\nf()"},
    ),
    "a registered module": (
        "import lib.made",
        {"lib/__init__.py": "import sys, os\nsys.modules[__name__ + '.made'] = os"},
    ),
    "a bundled copy": (
        "import sys\nsys.path.append(__path__[0] + '/vendor/gql-0.2')\nimport bundled",
        {"app/vendor/gql-0.2/bundled/part.py": ""},
    ),
}


def judge(folder, source, more):
    """The names that the check misses, and what Python prints."""
    files = {**LIB, "app/__init__.py": source, "app/part.py": "from lib import gone", **more}
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text + "\n")
    packages = {
        name: InstalledCode(name, "1", folder, [p for p in files if p.startswith(name)])
        for name in ("app", "lib")
    }
    versions = {"app": "1", "lib": "1", "python": "3.10"}
    breaks = Walk(Site(packages), versions, lambda _: True).find_breaks([], ["app"])
    command = [sys.executable, "-BS", "-c", "import app"]
    error = subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr
    return [each.name for each in breaks], error


@pytest.mark.parametrize(("source", "name"), BROKEN.values(), ids=BROKEN)
def test_what_fails_is_found(tmp_path, source, name):
    found, error = judge(tmp_path, source, {})
    assert found == [name]
    assert failed_use(error.splitlines()[-1]).dotted == name


@pytest.mark.parametrize(("source", "more"), WHOLE.values(), ids=WHOLE)
def test_what_imports_raises_no_alarm(tmp_path, source, more):
    assert judge(tmp_path, source, more) == ([], "")


def test_a_circular_import_is_no_missing_name():
    assert failed_use("partially initialized module 'a' has no attribute 'b'") is None


@pytest.mark.parametrize(
    "function",
    [
        "def f(): return 1\nif g():\n    pass",
        "def f(\n    a,\n):  # why\n    if a:\n        import inner",
        'def f():\n    """Usage:\n    x\nimport inner\n    """',
        "def f():\n    return [\n1]",
    ],
)
def test_a_functions_body_hides_nothing_that_follows(function):
    summary = summarize(f"\n{function}\nimport after\n")
    line = function.count("\n") + 3
    assert [(use.module, use.line) for use in summary.uses] == [("after", line)]
