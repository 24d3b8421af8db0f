"""Compare cudalock's resolver, with fit switched off, with `uv pip compile`.

Two resolvers may both be right and still differ, so uv is asked to check each answer that differs.
Exit status: 0 if all answers are valid, 1 if one is not, 2 if the comparison could not be made.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.version import Version
from uv import find_uv_bin

from cudalock.core.findings import CudalockError
from cudalock.cuda.target import MACHINES, Target
from cudalock.cuda.values import Glibc, PythonVersion
from cudalock.request.model import Options
from cudalock.request.reading import read_request
from cudalock.request.sources import configured_options, machine_sources
from cudalock.solve.pipeline import solve
from cudalock.solve.problem import Problem, Rules, Strictness
from cudalock.solve.session import Session
from cudalock.solve.solution import Solution
from cudalock.solve.tags import full_version

Pins = dict[str, Version]
Verdict = Literal["same", "different, valid", "INVALID", "NOT COMPARED"]


class Case(NamedTuple):
    name: str
    requirements: str
    python: str = "3.11"
    glibc: str = "2.28"
    platform: str = "linux-64"


CASES = (
    Case("flask", "flask flask-sqlalchemy flask-login gunicorn", "3.12"),
    Case("django", "django djangorestframework celery[redis] psycopg[binary]", "3.13"),
    Case("fastapi", "fastapi[standard] sqlalchemy[asyncio] httpx[http2]", "3.12"),
    Case("science", "numpy scipy pandas matplotlib scikit-learn"),
    Case("notebooks", "jupyterlab ipywidgets seaborn", "3.12"),
    Case("dask", "dask[complete] xarray zarr", "3.12"),
    Case("arm", "polars pyarrow duckdb scipy", "3.12", platform="linux-aarch64"),
    Case("torch", "torch torchvision transformers"),
    Case("lightning", "torch<=2.0.1 torchvision lightning", "3.10"),
    Case("diffusers", "diffusers[torch] datasets peft", "3.12"),
    Case("jax", "jax[cuda12] flax optax", "3.12"),
    Case("tensorflow", "tensorflow[and-cuda] tensorboard"),
    Case("vllm", "vllm", "3.12", "2.34"),
    Case("python-3.7", "torch torchvision pandas requests", "3.7"),
    Case("python-3.8", "tensorflow scikit-learn flask", "3.8"),
    Case("old-glibc", "numpy pandas pillow scikit-learn", "3.10", "2.17"),
    Case("old-numpy", "numpy<1.24 pandas scipy numba", "3.10"),
    Case("old-urllib3", "boto3 aiobotocore urllib3<2", "3.10"),
    Case("old-starlette", "fastapi starlette<=0.36.0 pydantic<2"),
    Case("impossible", "torch==2.4.1 torchvision==0.20.1"),
)


class UvFailed(Exception):
    """uv gave no answer at all, which is not the answer that nothing solves."""


def target_of(case: Case) -> Target:
    python, glibc = PythonVersion.parse(case.python), Glibc.parse(case.glibc)
    return Target(gpus=(), driver=None, python=python, platform=case.platform, glibc=glibc)


def solve_with_cudalock(session: Session, path: Path, target: Target) -> Pins | None:
    request = read_request([path], Options(torch_index="off"))
    rules = Rules(strictness=Strictness.OFF)
    result = solve(session, Problem(request=request, target=target, rules=rules))
    # The last audit knows bounds that no package declares, which is not what is compared here.
    solution = result if isinstance(result, Solution) else result.rejected
    if solution is None:
        return None
    return {name: choice.version for name, choice in solution.choices.items()}


def solve_with_uv(path: Path, target: Target, constraints: Pins | None = None) -> Pins | None:
    platform = f"{MACHINES[target.platform]}-manylinux_2_{target.glibc.minor}"
    command = [find_uv_bin(), "pip", "compile", str(path), "--constraints=-", "--no-config"]
    command += ["--no-header", "--no-annotate", f"--python={sys.executable}"]
    command += [f"--python-version={full_version(target.python)}", f"--python-platform={platform}"]
    # uv does not read pip's settings, and has to see the index that cudalock sees.
    env = {k: v for k, v in os.environ.items() if not k.startswith("UV_") or k == "UV_CACHE_DIR"}
    if index := configured_options(Options(), Path()).index_url:
        env["UV_DEFAULT_INDEX"] = index
    lines = "".join(f"{name}=={version}\n" for name, version in (constraints or {}).items())
    done = subprocess.run(command, input=lines, env=env, capture_output=True, text=True)
    if done.returncode == 0:
        pairs = (line.split("==") for line in done.stdout.splitlines())
        return {name: Version(version) for name, version in pairs}
    if "No solution found" in done.stderr:
        return None
    raise UvFailed(done.stderr.strip())


def differences(ours: Pins, theirs: Pins) -> Iterator[str]:
    for name in sorted(ours.keys() | theirs.keys()):
        if ours.get(name) != theirs.get(name):
            yield f"{name}: cudalock {ours.get(name, 'none')}, uv {theirs.get(name, 'none')}"


def compare(session: Session, case: Case, folder: Path) -> tuple[Verdict, str, list[str]]:
    """The verdict, a summary, and lines of detail."""
    path, target = folder / f"{case.name}.in", target_of(case)
    path.write_text("\n".join(case.requirements.split()))
    ours, theirs = solve_with_cudalock(session, path, target), solve_with_uv(path, target)
    summary = "no solution" if ours is None else f"{len(ours)} packages"
    if ours == theirs:
        return "same", summary, []
    if ours is None:
        return "INVALID", summary, ["uv finds a solution"]
    details = list(differences(ours, theirs)) if theirs else ["uv finds no solution"]
    checked = solve_with_uv(path, target, constraints=ours)
    if checked == ours:
        return "different, valid", summary, details
    faults = differences(ours, checked) if checked else ["uv finds no solution"]
    return "INVALID", summary, [*details, *(f"with cudalock's pins, {each}" for each in faults)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help="the cases to run; all by default")
    names, known = parser.parse_args().names, [case.name for case in CASES]
    if unknown := set(names).difference(known):
        parser.error(f"no case is called {min(unknown)}; choose from {', '.join(known)}")
    counts: Counter[Verdict] = Counter()
    with tempfile.TemporaryDirectory() as folder, Session(machine_sources(), "newest") as session:
        for case in (case for case in CASES if case.name in (names or known)):
            try:
                verdict, summary, details = compare(session, case, Path(folder))
            except (CudalockError, UvFailed) as error:
                verdict, summary, details = "NOT COMPARED", "an error", str(error).splitlines()
            counts[verdict] += 1
            print(f"{case.name:<14} {verdict} ({summary})", *details, sep="\n    ", flush=True)
    print("\n" + "; ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return 1 if counts["INVALID"] else 2 if counts["NOT COMPARED"] else 0


if __name__ == "__main__":
    sys.exit(main())
