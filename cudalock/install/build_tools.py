"""The wheels that an isolated build will ask for, where its lock does not list them."""

from __future__ import annotations

from collections.abc import Sequence

from cudalock.core.findings import Refused
from cudalock.cuda.target import Target
from cudalock.index.files import File
from cudalock.index.sources import Sources
from cudalock.solve.build_requirements import build_problem
from cudalock.solve.explain.refusal import diagnose
from cudalock.solve.pipeline import solve
from cudalock.solve.session import Session
from cudalock.solve.solution import Failure


def build_tools(requires: Sequence[str], target: Target, sources: Sources) -> list[File]:
    with Session(sources) as session:
        result = solve(session, build_problem(requires, target))
        if isinstance(result, Failure):
            raise Refused(diagnose(session, result).finding)
        return [each.file for each in result.choices.values()]
