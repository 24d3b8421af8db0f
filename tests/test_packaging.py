"""An editable install finds every package, and a built wheel only those that are listed."""

from pathlib import Path

import tomli

ROOT = Path(__file__).parent.parent


def test_every_package_is_shipped():
    listed = tomli.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = (path.parent.relative_to(ROOT) for path in ROOT.glob("cudalock/**/__init__.py"))
    assert set(listed) == {".".join(folder.parts) for folder in folders} | {"cudalock.data"}
