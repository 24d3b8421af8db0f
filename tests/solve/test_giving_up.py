"""A search that runs out of rounds."""

import pytest

from cudalock.core.findings import Undetermined
from cudalock.request.options import parse_flags
from cudalock.solve.job import Job
from cudalock.solve.project import solve_project
from support.wheels import make_wheel


def test_it_is_not_told_as_a_refusal(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(tmp_path / "cache"))
    for number in range(8):
        make_wheel(tmp_path / "wheels", f"link{number}", "1.0", requires=[f"link{number + 1}"])
    make_wheel(tmp_path / "wheels", "link8", "1.0")
    (tmp_path / "environment.in").write_text("--no-index\n--find-links wheels\nlink0\n")
    flags = parse_flags(["--gpu", "none", "--isolated"])
    inputs, lock = [tmp_path / "environment.in"], tmp_path / "cudalock.lock"
    with pytest.raises(Undetermined) as raised:
        solve_project(Job(inputs=inputs, lock_path=lock, flags=flags, max_rounds=3))
    assert raised.value.findings[0].code == "solver-gave-up"
