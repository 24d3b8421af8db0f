"""`try_adjustments`, over real solves."""

from functools import partial

import pytest
from packaging.requirements import Requirement

from cudalock.cuda.target import Target
from cudalock.cuda.values import Glibc, PythonVersion
from cudalock.request.model import Options, Request, Wanted
from cudalock.solve import pipeline
from cudalock.solve.adjustments import Adjustment, try_adjustments
from cudalock.solve.problem import Problem
from cudalock.solve.session import Session
from cudalock.solve.sources import sources_for
from support.wheels import make_wheel

TARGET = Target(
    gpus=(), driver=None, python=PythonVersion(3, 11), platform="linux-64", glibc=Glibc(2, 28)
)


@pytest.fixture
def try_on_app(server):
    """`try_adjustments` for a request of `app`, whose releases are 1, 2 and 3."""
    for version in "123":
        make_wheel(server.folder, "app", version)
    options = Options(index_url=server.url, torch_index="off")
    request = Request(wanted=(Wanted(Requirement("app"), "in:1"),), options=options)
    with Session(sources_for(request, TARGET)) as session:
        problem = Problem(request=request, target=TARGET)
        yield partial(try_adjustments, partial(pipeline.solve, session), problem)


def constraint(text):
    line = Wanted(Requirement(text), "a test")
    return Adjustment(text, lambda p: p.with_request(constraints=(*p.request.constraints, line)))


def version(solution):
    return str(solution.choices["app"].version)


def test_the_first_that_solves_is_taken_and_no_later_one_is_asked_for(try_on_app):
    adjustments = map(constraint, ["app>3", "app<3", "app<2"])
    found = try_on_app(adjustments)
    assert (found.reason, version(found.solution)) == ("app<3", "2")
    assert next(adjustments).reason == "app<2"


def test_a_solution_that_is_not_accepted_is_passed_over(try_on_app):
    found = try_on_app(map(constraint, ["app==2", "app==1"]), lambda s: version(s) != "2")
    assert (found.reason, version(found.solution)) == ("app==1", "1")


def test_only_adjustments_that_apply_count_as_failures(try_on_app):
    failures = []
    adjustments = [Adjustment("means nothing", lambda problem: None), constraint("app>3")]
    assert try_on_app(adjustments, on_failure=failures.append) is None
    assert [str(f.problem.request.constraints[0]) for f in failures] == ["app>3"]
