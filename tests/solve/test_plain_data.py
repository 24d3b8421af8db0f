"""Ranking, relaxing and wording, on solutions that are written out. No index takes part."""

from dataclasses import replace

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.cuda.evidence import Evidence
from cudalock.cuda.lines import cuda_lines
from cudalock.cuda.target import Target
from cudalock.cuda.values import Glibc, PythonVersion
from cudalock.index.files import File
from cudalock.index.metadata import Metadata
from cudalock.request.model import Request, Wanted
from cudalock.solve.loose_pins import Freedom, loosened, steps
from cudalock.solve.problem import Combination, Nearest, Problem
from cudalock.solve.relax import relaxed_finding
from cudalock.solve.search import best, is_good_enough, rank
from cudalock.solve.solution import Choice, Edge, Need, ReleaseId, Solution, describe_edge, path_to

PYTHON = PythonVersion(3, 11)
TARGET = Target(gpus=(), driver=None, python=PYTHON, platform="linux-64", glibc=Glibc(2, 28))


def problem_of(lines):
    wanted = (Wanted(Requirement(e), f"in:{n}") for n, e in enumerate(lines.split(), start=1))
    return Problem(request=Request(wanted=tuple(wanted)), target=TARGET)


def solution_of(problem, **versions):
    """Each value is the chosen version, and then those that were passed over."""
    choices, newer = {}, {}
    for name, listed in versions.items():
        version, *others = listed.split()
        newer[name] = list(map(Version, others))
        choices[name] = Choice(
            name=name,
            version=Version(version),
            file=File(f"{name}-{version}-py3-none-any.whl", "https://example.org/"),
            evidence=Evidence(name=name, version=version),
            metadata=Metadata(version, [], [], None, False),
        )
    edges = {e.name: [Edge(Need(e.name, wanted=e), None)] for e in problem.request.wanted}
    combination = Combination(
        python=PYTHON, line=cuda_lines(TARGET, None, first=set(), by_release=False)[0]
    )
    return Solution(
        problem=problem, combination=combination, choices=choices, edges=edges, newer=newer
    )


def test_what_was_requested_counts_before_the_framework():
    problem = problem_of("app")
    new_app = solution_of(problem, app="2", torch="2.1 2.2 2.3")
    new_torch = solution_of(problem, app="1 2", torch="2.3")
    assert best([new_torch, new_app]) is new_app
    assert (is_good_enough(new_app), is_good_enough(new_torch)) == (True, False)


def test_a_release_that_only_a_rival_has_counts_as_passed_over():
    problem = problem_of("torch")
    main, variant = solution_of(problem, torch="2.10"), solution_of(problem, torch="2.14+cu126")
    assert (rank(main).requested_lag, rank(main, [variant]).requested_lag) == (0, 1)
    assert best([main, variant]) is variant


def test_companions_of_torchs_own_variant_break_a_tie():
    problem = problem_of("torch torchvision")
    mixed = solution_of(problem, torch="2.11+cu126", torchvision="0.26+cu128")
    same = solution_of(problem, torch="2.11+cu126", torchvision="0.26+cu126")
    assert best([mixed, same]) is same


def test_when_relaxing_nearness_counts_and_newness_does_not():
    problem = problem_of("app").with_preferences(nearest={"app": Nearest(Version("1"), True)})
    far = replace(solution_of(problem, app="3"), distance=1)
    near = solution_of(problem, app="2 3")
    assert best([far, near]) is near


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("gpu-too-new", ["torch", "numpy==1.21"]),
        ("unresolvable-spec", ["torch==1.9", "numpy"]),
    ],
)
def test_the_cause_decides_what_is_freed_first(code, expected):
    freed = loosened(problem_of("torch==1.9+cu111 numpy==1.21"), steps(code)[1])
    assert list(map(str, freed.request.wanted)) == expected


def test_a_freed_pin_becomes_a_preference_and_a_frozen_library_is_left_out():
    problem = problem_of("torch==2.16.0 nvidia-cublas-cu12==12.1.3.1")
    freed = loosened(problem, Freedom(frameworks=True, upward=False))
    assert list(map(str, freed.request.wanted)) == ["torch"]
    assert freed.preferences.nearest == {"torch": Nearest(Version("2.16.0"), upward=False)}


def test_the_relaxed_note_lists_only_the_broken_lines():
    problem = problem_of("torch==1.9 numpy<2 nvidia-cublas-cu11==11.10")
    note = relaxed_finding(problem.request, solution_of(problem, torch="2.0.1", numpy="1.26"))
    assert note.message.splitlines() == [
        "the request cannot run as written, so it was solved with 2 changes; "
        "the input is untouched",
        "torch==1.9 -> 2.0.1",
        "nvidia-cublas-cu11==11.10 -> left out",
    ]


def test_a_chain_leads_from_the_users_line_to_the_need():
    edges = solution_of(problem_of("app"), app="2").edges
    need = Edge(Need("torch", SpecifierSet("<2")), ReleaseId("app", Version("2")))
    assert list(map(describe_edge, path_to(edges, need))) == [
        "in:1 asks for app",
        "app 2 needs torch<2",
    ]
