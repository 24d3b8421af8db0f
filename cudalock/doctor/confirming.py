"""Holding what a log suggests against the environment that it came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from cudalock.core.findings import Finding, errors
from cudalock.logs.causes import Cause
from cudalock.logs.guesses import MissingName

# Causes that one error text does not tell apart.
_ALIKE = (
    {"gpu-too-new", "gpu-too-old", "compiler-arch-unsupported"},
    {"cuda-lib-missing", "cuda-lib-shadowed", "cudnn-mismatch", "package-clobber"},
    {"driver-too-old", "libcuda-stub", "libcuda-missing", "driver-library-mismatch", "ptx-too-new"},
    {
        "no-gpu",
        "cpu-build",
        "libcuda-missing",
        "libcuda-stub",
        "driver-too-old",
        "driver-not-ready",
    },
    {"torch-abi-mismatch", "cuda-build-mismatch", "cpu-build", "stale-build"},
    {"cuda-home-unset", "missing-dev-files"},
)
# Two findings with one of these codes need not be about the same thing.
_BROAD = ("build-tooling", "library-missing", "no-gpu", "version-skew")


def confirm(causes: Sequence[Cause], audit: Sequence[Finding], *, is_named: bool) -> list[Finding]:
    """Put first what the audit bears out, in its words and with its fix.

    Only an environment that `is_named` is known to be the log's. Of another, no more is said.
    """
    confirmed: dict[Finding, Cause] = {}
    open_causes = []
    for cause in causes:
        code = cause.finding.code
        named = [cause.hit.values[key] for key in ("symbol", "library") if key in cause.hit.values]
        if isinstance(cause.question, MissingName):
            named.append(cause.question.use.dotted)
        alike = {each for group in _ALIKE if code in group for each in group}
        matches = [each for each in audit if any(name in each.message for name in named)]
        matches += [each for each in audit if each.code == code and code not in _BROAD]
        matches += [each for each in errors(audit) if each.code in alike]
        if not is_named:
            matches = [each for each in matches if each.severity == "error"]
        if matches and cause.question:  # whose fix is a pin, which the audit cannot look up
            confirmed.setdefault(replace(matches[0], fix=cause.finding.fix), cause)
        elif matches:
            confirmed.setdefault(matches[0], cause)
        elif is_named:
            open_causes.append(_with_line(cause.with_evidence(), "the audit does not show this"))
        else:
            open_causes.append(cause.with_evidence())
    shown = [
        _with_line(Cause(finding, cause.hit).with_evidence(), "confirmed in the environment")
        for finding, cause in confirmed.items()
    ]
    told = {each.message for each in confirmed}
    others = (each for each in errors(audit) if is_named and each.message not in told)
    return [*shown, *open_causes, *(_with_line(f, "the log does not show this") for f in others)]


def _with_line(finding: Finding, line: str) -> Finding:
    return replace(finding, message=f"{finding.message}\n{line}")
