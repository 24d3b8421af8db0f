"""The causes that a log points to, likeliest first."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice, takewhile
from typing import Any

from cudalock.core.findings import Finding
from cudalock.cuda.building import ADD_NVCC
from cudalock.cuda.families import families_table
from cudalock.cuda.tables import table
from cudalock.logs import fixes, hardware, libraries, packages
from cudalock.logs.guesses import (
    CERTAIN_FROM,
    Error,
    Guess,
    Question,
    frames_before,
    guess,
    versions_in,
)
from cudalock.logs.reading import Hit, Pattern, Piece, pieces

_USUAL_WEIGHT = 3
_WARNING_PENALTY = 1.5
# A pattern that has matched in this many blocks is dropped, which bounds time and memory.
_MOST_BLOCKS = 12
_MOST_VERSIONS = 2000
_ENDING = 4096
_EXCEPTION = re.compile(r"(?m)^[\w.]+(?:Error|Exception): .*")
_RELATED = re.compile(
    r"(?i)cu[a-z]{2}|gpu|nv|device|kernel|operator|import|numpy|defined|attribute"
)
_WARNING = re.compile(r"Warning\b|\bWARN|\bW\d{4} |: W |\bINFO\b|: I ")
_REASONS: dict[str, Callable[[Error], Iterator[Guess]]] = {
    "architecture": hardware.architecture,
    "changed-call": packages.changed_call,
    "changed-signature": packages.changed_signature,
    "changed-class": packages.changed_class,
    "dll": libraries.dll,
    "driver": hardware.driver,
    "failed-build": packages.failed_build,
    "kernels": hardware.kernels,
    "library": libraries.library,
    "missing-name": packages.missing_name,
    "no-release": packages.no_release,
    "own-advice": packages.own_advice,
    "stated-removal": packages.stated_removal,
    "symbol": libraries.symbol,
    "torch-extension": libraries.torch_extension,
}


@dataclass(frozen=True, slots=True)
class Cause:
    finding: Finding
    hit: Hit
    is_incidental: bool = False
    """It was only a warning before an exception that it does not explain, or it is unfounded."""
    is_unfounded: bool = False
    """It may as well be a typing error, so it counts only if the index bears it out."""
    is_likely: bool = False
    """The log points to it, and does not prove it."""
    question: Question | None = None
    """What the index could add."""

    def with_evidence(self) -> Finding:
        where = f"line {self.hit.number}" if self.hit.number else "the log"
        message = f"{self.finding.message}\n{where}: {self.hit.line}"
        return replace(self.finding, message=f"likely: {message}" if self.is_likely else message)


@dataclass(slots=True)
class _Facts:
    """What a log says in passing."""

    values: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    culprit: str | None = None

    def error_at(self, hit: Hit) -> Error:
        return Error(
            values=self.values | hit.values,
            line=hit.line,
            rest=hit.after.partition("\n")[0],
            context=hit.before + hit.after,
            frames=frames_before(hit.before),
            versions=self.versions,
            culprit=self.culprit,
        )


@dataclass(frozen=True, slots=True)
class _Rule:
    row: dict[str, Any]
    pattern: Pattern

    def guesses(self, error: Error) -> Iterator[Guess]:
        row = self.row
        if "beside" in row and not re.search(row["beside"], error.context):
            return
        if "reason" in row:
            yield from _REASONS[row["reason"]](error)
            return
        words = {"who": error.who, "add_nvcc": ADD_NVCC, "cuda_torch": fixes.cuda_build()}
        words |= {"torch_index": families_table().torch_index.url}
        words |= {"unshadow": fixes.UNSHADOW, **error.values}
        for cause in (row, *row.get("else", ())):
            message = cause["message"].format(**words)
            fix = cause["fix"].format(**{**words, "who": error.package or "PACKAGE"})
            weight = cause.get("weight", _USUAL_WEIGHT if cause is row else 1)
            yield guess(weight, cause["code"], message, fix, likely=cause.get("likely", False))

    def hits(self, block: Piece) -> list[Hit]:
        """Return the matches in a block that have a cause.

        Lines are joined where, as they stand, they give no cause or only a weak one.
        """
        found: list[Hit] = []
        for unwrapped in (False, True):
            best = 0
            for hit in self.pattern.hits(block, unwrapped=unwrapped):
                if weights := [each.weight for each in self.guesses(_Facts().error_at(hit))]:
                    found.append(hit)
                    best = max(best, *weights)
            if best > 1:
                break
        return found


def find_causes(
    texts: Iterable[str],
    who: str | None = None,
    *,
    probe: bool = False,
    versions: Mapping[str, str] | None = None,
) -> list[Cause]:
    """Return one for each code.

    `probe` says that the text is from one of verify's own checks. `versions` are those of the
    environment at hand, which count where the log gives none.
    """
    rules = [rule for rule in _rules() if probe or not rule.row.get("probe")]
    facts = _Facts(culprit=who)
    found: list[tuple[_Rule, Hit, int]] = []
    matches: Counter[Pattern] = Counter()
    ending = ""

    def blocks(pattern: Pattern, piece: Piece) -> Iterator[Piece]:
        if matches[pattern] < _MOST_BLOCKS:
            yield from takewhile(lambda _: matches[pattern] < _MOST_BLOCKS, pattern.places(piece))

    for piece in pieces(texts):
        ending = next(reversed(_EXCEPTION.findall(piece.text[-_ENDING:])), ending)
        if len(facts.versions) < _MOST_VERSIONS:
            facts.versions = dict(islice(versions_in(piece.text), _MOST_VERSIONS)) | facts.versions
        for pattern in _fact_patterns():
            for block in blocks(pattern, piece):
                for hit in islice(pattern.hits(block), 1):
                    matches[pattern] += 1
                    facts.values = hit.values | facts.values
        for rule in rules:
            for block in blocks(rule.pattern, piece):
                if hits := rule.hits(block):
                    matches[rule.pattern] += 1
                    found += [(rule, hit, hit.number or block.first_line) for hit in hits]
    facts.versions = {**(versions or {}), **facts.versions}
    return _ranked(found, facts, ending)


def _ranked(found: Iterable[tuple[_Rule, Hit, int]], facts: _Facts, ending: str) -> list[Cause]:
    """Order the causes, and keep the best of each code.

    Later errors tend to follow from the first, and a mere warning is less likely to be it.
    """
    ranked = []
    for rule, hit, line in found:
        is_warning = bool(_WARNING.search(hit.line))
        is_unrelated = bool(is_warning and ending and not _RELATED.search(ending))
        for each in rule.guesses(facts.error_at(hit)):
            cause = Cause(
                each.finding,
                hit,
                is_incidental=is_unrelated or each.weight == 0,
                is_unfounded=each.weight == 0,
                is_likely=each.is_likely or each.weight < CERTAIN_FROM,
                question=each.question,
            )
            ranked.append((_WARNING_PENALTY * is_warning - each.weight, line, cause))
    best: dict[str, Cause] = {}
    for *_, cause in sorted(ranked, key=lambda entry: entry[:2]):
        best.setdefault(cause.finding.code, cause)
    return list(best.values())


@cache
def _rules() -> list[_Rule]:
    rows = table("signatures")["signature"]
    return [_Rule(row, Pattern(source)) for row in rows for source in _sources(row)]


def _sources(row: dict[str, Any]) -> list[str]:
    numbers = "|".join(map(str, row.get("numbers", ())))
    wordings = table("signatures")["numbered"] if numbers else ()
    return [*row["patterns"], *(each.replace("{}", numbers) for each in wordings)]


@cache
def _fact_patterns() -> list[Pattern]:
    return [Pattern(source) for source in table("signatures")["facts"]]
