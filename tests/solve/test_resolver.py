"""The wheel resolver: against resolvelib, and in what it prefers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import Specifier
from packaging.version import Version

from cudalock.cuda.target import Target
from cudalock.cuda.values import Glibc, PythonVersion
from cudalock.request.model import Options
from cudalock.request.reading import read_request
from cudalock.solve import pipeline
from cudalock.solve.problem import Problem
from cudalock.solve.session import Session
from cudalock.solve.solution import Solution
from cudalock.solve.sources import sources_for
from cudalock.solve.wheels import positions
from support.random_index import RandomIndex, SlidingIndex
from support.wheels import make_wheel

CPU = ("--gpu", "none")
TARGET = Target(
    gpus=(), driver=None, python=PythonVersion(3, 11), platform="linux-64", glibc=Glibc(2, 28)
)
VERSIONS = st.from_regex(
    r"(1!)?[0-2](\.[0-2]){0,2}(a[12]|rc1)?(\.post1)?(\.dev[01])?(\+cu12[16])?", fullmatch=True
)


def pins_for(index, folder):
    index.write(folder)
    (folder / "environment.in").write_text("\n".join(index.request))
    options = Options(
        isolated=True, no_index=True, find_links=(folder.as_uri(),), torch_index="off"
    )
    request = read_request([folder / "environment.in"], options)
    with Session(sources_for(request, TARGET)) as session:
        result = pipeline.solve(session, Problem(request=request, target=TARGET))
    if isinstance(result, Solution):
        return {name: choice.version for name, choice in result.choices.items()}
    assert result.conflicts
    assert not result.gave_up
    return None


@pytest.mark.parametrize(
    ("kind", "seeds"),
    [
        (RandomIndex, range(120)),
        pytest.param(RandomIndex, range(120, 1200), marks=pytest.mark.slow),
        pytest.param(SlidingIndex, range(150), marks=pytest.mark.slow),
    ],
)
def test_it_solves_what_resolvelib_solves(kind, seeds, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(tmp_path / "cache"))
    solved = 0
    for seed in seeds:
        index = kind(seed)
        pins = pins_for(index, tmp_path / str(seed))
        # Valid pins prove themselves, also where resolvelib's backjumping misses them.
        assert index.is_valid(pins) if pins is not None else not index.is_solvable(), seed
        solved += pins is not None
    assert 0.2 < solved / len(seeds) < 0.8


@given(
    st.sets(VERSIONS.map(Version), max_size=25),
    st.sampled_from(["<", "<=", "==", "!=", ">=", ">", "~=", "===", "==*", "!=*"]),
    VERSIONS,
)
def test_positions_match_as_packaging_does(versions, operator, named):
    if operator.endswith("*"):
        text = f"{operator[:2]}{Version(named).base_version}.*"
    elif operator == "~=":
        text = f"~={Version(named).base_version}.1"
    else:
        text = operator + (named if operator in ("==", "!=", "===") else Version(named).public)
    clause, ordered = Specifier(text), sorted(versions, reverse=True)
    found = list(positions.numbers_in(positions.matching(ordered, clause)))
    assert found == [n for n, each in enumerate(ordered) if clause.contains(each, prereleases=True)]


def test_a_conflict_is_met_once_whatever_else_there_is_to_choose(solve, server):
    """Without learning, each of the 6**8 mixtures of the idle packages meets the conflict anew."""
    idle = [f"idle{number}" for number in range(8)]
    for version in "123456":
        for name in idle:
            make_wheel(server.folder, name, version)
        make_wheel(server.folder, "app", version, requires=[*idle, f"late=={version}"])
        make_wheel(server.folder, "late", version, requires=[f"base>={version}"])
        make_wheel(server.folder, "base", version)
    locked = solve("app; base==1", *CPU).locked
    assert locked == {"app": "1", "late": "1", "base": "1", **dict.fromkeys(idle, "6")}


def test_a_requested_package_outranks_one_that_comes_along(solve, server):
    make_wheel(server.folder, "app", "1", requires=["helper"])
    make_wheel(server.folder, "helper", "1")
    make_wheel(server.folder, "helper", "2", requires=["wanted<2"])
    for version in "12":
        make_wheel(server.folder, "wanted", version)
    assert solve("app; wanted", *CPU).locked == {"app": "1", "helper": "1", "wanted": "2"}


def test_the_framework_outranks_a_package_that_comes_along(solve, gpu_index):
    make_wheel(gpu_index.folder, "app", "1", requires=["helper", "torch"])
    make_wheel(gpu_index.folder, "helper", "1")
    make_wheel(gpu_index.folder, "helper", "2", requires=["torch<2.8"])
    locked = solve("app", "--gpu", "H100", "--driver", "580").locked
    assert (locked["torch"], locked["helper"]) == ("2.16.0", "1")


def test_a_requested_extra_is_not_lost_in_an_older_release(solve, server):
    make_wheel(server.folder, "tool", "1")
    fast = ['core>=2; extra == "fast"']
    make_wheel(server.folder, "tool", "2", requires=fast, metadata="Provides-Extra: fast")
    for version in "12":
        make_wheel(server.folder, "core", version)
    refusal = solve("tool[fast]; core<2", *CPU).refusal
    assert "core>=2" in refusal["message"]
    assert refusal["fix"].startswith("core>=2 solves")


def test_a_misspelt_extra_is_a_warning(solve, server):
    make_wheel(server.folder, "tool", "1", metadata="Provides-Extra: cuda12")
    assert solve("tool[cuda]", *CPU).finding("unknown-extra")["severity"] == "warning"
