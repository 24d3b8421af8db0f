"""PubGrub, from nab-resolver. No other module imports that or sees its objects.

The resolver sees each package as a node whose versions are the positions of its files. A package
with extras, or with a demand on its bytes, has a further node that is tied to the same position.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from nab_resolver.errors import ResolutionError, ResolutionLimitError, ResolutionTerminatedError
from nab_resolver.resolver import BaseProvider, Resolver
from nab_resolver.types import Incompatibility, IncompatibilityCause, Term

from cudalock.cuda.constraints import Demand
from cudalock.evidence.distribution import Distribution
from cudalock.solve.problem import Strictness
from cudalock.solve.solution import Edge, Need, ReleaseId
from cudalock.solve.wheels.candidates import Candidate, Candidates
from cudalock.solve.wheels.needs import NO_EXTRAS
from cudalock.solve.wheels.positions import EVERYTHING
from cudalock.solve.wheels.precedence import Precedence
from cudalock.solve.wheels.prefetch import ReadingAhead

_CONFLICTS_KEPT = 3  # for each pair of packages; later ones repeat them for older releases


@dataclass(frozen=True, slots=True)
class Unsolved:
    """The evidence that a failed search leaves behind."""

    conflicts: list[list[Edge]]
    edges: Mapping[str, list[Edge]]
    gave_up: bool


def run_pubgrub(candidates: Candidates, ahead: ReadingAhead) -> dict[str, Distribution] | Unsolved:
    """Choose a file for each package that the roots lead to."""
    late: dict[str, list[Candidate]] = defaultdict(list)
    while True:
        provider = _Provider(candidates, ahead, late)
        result = provider.run()
        if not provider.must_run_again:
            return result


class _Relation(NamedTuple):
    is_subset: bool
    is_disjoint: bool


class _Range:
    """A set of positions, with the methods that the resolver asks of a range of versions."""

    __slots__ = ("bits",)

    def __init__(self, bits: int) -> None:
        self.bits = bits

    @classmethod
    def empty(cls) -> _Range:
        return cls(0)

    @classmethod
    def full(cls) -> _Range:
        return cls(EVERYTHING)

    @classmethod
    def singleton(cls, position: int) -> _Range:
        return cls(1 << position)

    @property
    def is_empty(self) -> bool:
        return not self.bits

    def __contains__(self, position: int) -> bool:
        return bool(self.bits >> position & 1)

    def __and__(self, other: Any) -> _Range:
        return _Range(self.bits & other.bits)

    def __or__(self, other: Any) -> _Range:
        return _Range(self.bits | other.bits)

    def __invert__(self) -> _Range:
        return _Range(~self.bits)

    def __sub__(self, other: Any) -> _Range:
        return _Range(self.bits & ~other.bits)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Range) and self.bits == other.bits

    def __hash__(self) -> int:
        return hash(self.bits)

    def is_subset(self, other: _Range) -> bool:
        return not self.bits & ~other.bits

    def is_superset(self, other: _Range) -> bool:
        return not other.bits & ~self.bits

    def is_disjoint(self, other: _Range) -> bool:
        return not self.bits & other.bits

    def relation(self, other: _Range) -> _Relation:
        shared = self.bits & other.bits
        return _Relation(shared == self.bits, not shared)


class _Node(NamedTuple):
    name: str
    extras: frozenset[str] = NO_EXTRAS
    demand: Demand | None = None

    @property
    def is_tied(self) -> bool:
        return bool(self.extras or self.demand)


class _Skipped(NamedTuple):
    """The candidates that one dependency rules out."""

    positions: int = 0
    wanted: int = 0
    """All the positions of that dependency which they would take."""


@dataclass(slots=True)
class _Pass:
    """What one pass over a package's candidates has found, by the dependency at fault."""

    ruled_out: dict[_Node, _Skipped] = field(default_factory=dict)
    dead_ends: dict[_Node, int] = field(default_factory=dict)
    """The first candidate for which the dependency has no release left."""
    clashing: dict[_Node, int] = field(default_factory=dict)
    """The dependency's own positions that are known to clash."""


class _Resolver(Resolver[_Node, int]):
    """Only the provider asks for a step back beyond those of PubGrub itself."""

    CULPRIT_THRESHOLD = TARGETED_BT_MIN_CONFLICTS = MAX_TARGETED_BACKTRACKS = sys.maxsize


class _Provider(BaseProvider[_Node, int]):
    def __init__(
        self, candidates: Candidates, ahead: ReadingAhead, late: dict[str, list[Candidate]]
    ) -> None:
        """`late` has the files, such as yanked ones, that an earlier run admitted too late."""
        self._candidates = candidates
        self._ahead = ahead
        self._late = late
        self.must_run_again = False
        self._roots = candidates.needs.unsupplied(candidates.needs.roots)
        self._precedence = Precedence(candidates)
        self._root_edges: dict[str, list[Edge]] = defaultdict(list)
        self._files: dict[tuple[str, int], Distribution] = {}
        self._dependencies: dict[tuple[_Node, int], dict[_Node, _Range]] = {}
        # For each name: who needs it, at which of their positions, and how.
        self._edges: dict[str, dict[_Node, dict[int, list[Edge]]]] = defaultdict(dict)
        self._exhausted: dict[str, int] = defaultdict(int)
        self._conflicts: dict[tuple[str, str], list[list[Edge]]] = defaultdict(list)
        self._ranges: Mapping[_Node, Any] = {}
        self._decisions: Mapping[_Node, int] = {}
        self._clauses: list[Incompatibility[_Node, int]] = []
        self._to_undo: list[_Node] = []
        self._widened: set[tuple[_Node, int]] = set()
        self._urgent: set[_Node] = set()

    def run(self) -> dict[str, Distribution] | Unsolved:
        self._ahead.follow(self._roots)
        for need in self._roots:
            self._root_edges[need.name].append(Edge(need, None))
        rounds = self._candidates.problem.rules.max_rounds
        resolver = _Resolver(self, max_iterations=rounds, range_type=_Range, root_version=0)
        # A root's bounds are applied in `choose_version`, which can tell what they rule out.
        roots = {node: _Range.full() for node in self._required(self._roots)}
        try:
            pins = resolver.resolve(roots)
        except ResolutionLimitError:
            return self._unsolved(None)
        except ResolutionTerminatedError:
            raise
        except ResolutionError as error:
            return self._unsolved(set(_names_in(error.incompatibility)))
        return {node.name: self._files[node.name, position] for node, position in pins.items()}

    def receive_partial_solution_hint(
        self, positive_ranges: Mapping[_Node, Any], decisions: Mapping[_Node, int]
    ) -> None:
        self._ranges = positive_ranges
        self._decisions = decisions

    def prioritize(self, package: _Node, version_range: Any, *counts: Any, **more: Any) -> Any:
        """Return a sort key. A node that has no choice, or is tied to another, goes early."""
        bits = version_range.bits
        is_forced = (
            (bits >= 0 and bits.bit_count() <= 2)
            or package in self._urgent
            or any(edge.need.is_pin for edge in self._root_edges.get(package.name, ()))
        )
        return (not is_forced, *self._precedence.place(package.name), package.is_tied)

    def choose_version(self, package: _Node, version_range: Any) -> int | None:
        """Return the best position that nothing rules out, and queue clauses for earlier ones."""
        name = package.name
        base = self._ranges.get(_Node(name)) if package.is_tied else None
        within = version_range.bits & (base.bits if base else EVERYTHING)
        edges = self._active_edges(name)
        found = _Pass()
        chosen = self._first_unblocked(package, edges, within, found)
        if chosen is None and found.dead_ends:
            chosen = self._enter_dead_end(package, version_range.bits, found)
        for blocker, skipped in found.ruled_out.items():
            term = Term(blocker, _Range(skipped.wanted), positive=False)
            self._add_clause(package, skipped.positions, term)
        if chosen is None and not found.ruled_out:
            self._note_conflict(name, name, edges)
            self._exhausted[name] |= within
            if base and within != version_range.bits:
                self._add_clause(
                    package, version_range.bits, Term(_Node(name), base, positive=True)
                )
        self._ranges = self._decisions = {}  # the resolver copies what a snapshot still shows
        return chosen

    def has_satisfying_version(self, package: _Node, version_range: Any) -> bool:
        """The resolver asks this only about its own constraints, of which it is given none."""
        return next(self._acceptable(package, [], version_range.bits), None) is not None

    def get_dependencies(self, package: _Node, version: int) -> dict[_Node, _Range]:
        if (package, version) not in self._dependencies:
            file = self._files[package.name, version]
            needs = []
            if not package.demand:
                needs = self._candidates.needs.dependencies(file, package.extras)
            self._ahead.reached(file, needs)
            self._record(package, version, ReleaseId(file.name, file.version), needs)
            required = self._required(needs)
            if package.is_tied:
                own = _Node(package.name)
                required[own] = required.get(own, _Range.full()) & _Range.singleton(version)
            self._dependencies[package, version] = required
        return self._dependencies[package, version]

    def widen_decision(self, package: _Node, version: int) -> None:
        """Nothing is widened: `choose_version` rules out runs of releases in one clause."""

    def consume_pending_clauses(self) -> list[Incompatibility[_Node, int]]:
        clauses = self._clauses
        self._clauses = []
        return clauses

    def consume_force_backtrack_targets(self) -> list[_Node]:
        nodes = self._to_undo
        self._to_undo = []
        return nodes

    def _first_unblocked(
        self, node: _Node, edges: Sequence[Edge], within: int, found: _Pass
    ) -> int | None:
        """Return the first candidate that no dependency blocks, and note the rest in `found`."""
        needs = [*(edge.need for edge in edges), *self._candidates.needs.limits_on(node.name)]
        for candidate in self._acceptable(node, needs, within):
            self._files[node.name, candidate.position] = candidate.file
            blocker = self._blocker(node, candidate, needs, within, is_best=not found.ruled_out)
            if blocker is None:
                blocker = self._dead_end(node, candidate, found)
                if blocker is None:
                    return candidate.position
                found.dead_ends.setdefault(blocker, candidate.position)
            skipped = found.ruled_out.get(blocker, _Skipped())
            wanted = self._dependencies[node, candidate.position][blocker]
            found.ruled_out[blocker] = _Skipped(
                skipped.positions | 1 << candidate.position, skipped.wanted | wanted.bits
            )
        return None

    def _acceptable(self, node: _Node, needs: Sequence[Need], within: int) -> Iterator[Candidate]:
        """Yield the candidates that could be used if nothing else were chosen."""
        candidates = self._candidates
        misfits = []
        late = [other for other in self._late[node.name] if within >> other.position & 1]
        own = [need for need in needs if need.wanted]
        for candidate in self._ahead.walk(candidates.in_order(node.name, needs, within), late):
            if candidate in late and not candidates.meets(candidate.file, own):
                continue
            fitting: Candidate | None = candidate
            if candidates.misfits.of(candidate.file):
                fitting = candidates.other_file(candidate, needs)
            if fitting is None:
                misfits.append(candidate)
            elif self._is_usable(node, fitting.file):
                yield fitting
        if candidates.problem.rules.strictness < Strictness.STRICT:
            # One that would run, but for the others' CUDA, shows the real obstacle best.
            misfits.sort(key=lambda other: not candidates.misfits.only_mismatches(other.file))
            yield from (other for other in misfits if self._is_usable(node, other.file))

    def _is_usable(self, node: _Node, file: Distribution) -> bool:
        if node.demand and node.demand.objection(file.evidence()):
            return False
        return self._candidates.unusable(file) is None

    def _blocker(
        self,
        node: _Node,
        candidate: Candidate,
        needs: Sequence[Need],
        within: int,
        *,
        is_best: bool,
    ) -> _Node | None:
        """The package that a candidate cannot be had with, as things stand.

        Where the best candidate is kept out by a mere choice that ranks below it, that is undone.
        """
        clashes = self._clashes(node, candidate)
        if not clashes:
            return None
        movable = [other for other in clashes if self._could_move(node, candidate, other)]
        if is_best and movable == clashes:
            later = (
                (rival.file, not self._clashes(node, rival))
                for rival in self._acceptable(node, needs, within & ~(1 << candidate.position))
            )
            names = [other.name for other in movable]
            if self._precedence.overrules(candidate.file, names, later):
                self._to_undo += [_Node(name) for name in names if _Node(name) in self._decisions]
                self._to_undo += [other for other in movable if other.is_tied]
                return None
        blocker = clashes[0]
        edges = self._edges[blocker.name].get(node, {}).get(candidate.position, [])
        self._note_conflict(node.name, blocker.name, [*self._active_edges(blocker.name), *edges])
        return blocker

    def _dead_end(self, node: _Node, candidate: Candidate, found: _Pass) -> _Node | None:
        """Return a dependency that slides in step with a candidate, and has no release left.

        PubGrub would learn one clause for each such pair, which takes quadratic time.
        """
        if self._to_undo or not self._ahead.is_sliding(node.name):
            return None
        if forbidden := self._forbidden(node, candidate):
            return forbidden
        for other, wanted in self._dependencies[node, candidate.position].items():
            is_open = other.name != node.name and other not in self._decisions
            if is_open and self._ahead.is_sliding(other.name):
                edges = self._edges[other.name][node][candidate.position]
                if not self._has_release_left(other, edges, wanted.bits, found):
                    return other
        return None

    def _has_release_left(self, node: _Node, edges: list[Edge], within: int, found: _Pass) -> bool:
        """Tell whether a dependency has a candidate whose own dependencies can be had."""
        needs = [edge.need for edge in (*edges, *self._root_edges.get(node.name, ()))]
        needs += self._candidates.needs.limits_on(node.name)
        found.clashing.setdefault(node, 0)
        for candidate in self._acceptable(node, needs, within & ~found.clashing[node]):
            if not (self._clashes(node, candidate) or self._forbidden(node, candidate)):
                return True
            found.clashing[node] |= 1 << candidate.position
        return False

    def _enter_dead_end(self, node: _Node, within: int, found: _Pass) -> int | None:
        """Go on where each candidate is a dead end, since their clauses alone rule nothing out.

        If one dependency is at fault, its clause is widened over the files that are no candidates.
        It is then required and chosen next, and fails once for all. Otherwise the first candidate
        is returned, to fail alone.
        """
        other, first_position = next(iter(found.dead_ends.items()))
        if len(found.dead_ends) > 1 or node.is_tied or (node, within) in self._widened:
            return first_position
        self._widened.add((node, within))
        self._urgent.add(other)
        for skipped in found.ruled_out.values():
            within &= ~skipped.positions
        self._exhausted[node.name] |= within
        skipped = found.ruled_out[other]
        found.ruled_out[other] = skipped._replace(positions=skipped.positions | within)
        return None

    def _forbidden(self, node: _Node, candidate: Candidate) -> _Node | None:
        """A dependency of which the user's bounds allow no release that the candidate takes."""
        for other, wanted in self.get_dependencies(node, candidate.position).items():
            needs = [edge.need for edge in self._root_edges.get(other.name, ())]
            if any(not wanted.bits & self._candidates.releases.matching(need) for need in needs):
                return other
        return None

    def _clashes(self, node: _Node, candidate: Candidate) -> list[_Node]:
        self._files[node.name, candidate.position] = candidate.file
        return [
            other
            for other, wanted in self.get_dependencies(node, candidate.position).items()
            if other.name != node.name
            and (known := self._ranges.get(other))
            and wanted.is_disjoint(known)
        ]

    def _could_move(self, node: _Node, candidate: Candidate, other: _Node) -> bool:
        """Was the other package chosen freely, from files of which one would suit the candidate?"""
        if other not in self._decisions:
            return False
        needs = [edge.need for edge in self._active_edges(other.name)]
        needs += [edge.need for edge in self._edges[other.name][node][candidate.position]]
        needs += self._candidates.needs.limits_on(other.name)
        return next(self._acceptable(other, needs, EVERYTHING), None) is not None

    def _required(self, needs: Sequence[Need]) -> dict[_Node, _Range]:
        required: dict[_Node, _Range] = {}
        for need in needs:
            self._precedence.meet(need.name)
            is_supplied = self._candidates.combination.supplied.supplier(need.name)
            bits = EVERYTHING if is_supplied else self._candidates.releases.matching(need)
            nodes = [_Node(need.name)]
            if need.extras:
                nodes.append(_Node(need.name, need.extras))
            if need.demand and need.demand.needs_evidence:
                nodes.append(_Node(need.name, demand=need.demand))
            for node in nodes:
                known = required.get(node)
                allowed = known.bits & bits if known else bits
                required[node] = _Range(allowed or self._beyond(need))
        return required

    def _beyond(self, need: Need) -> int:
        """Return a position that no file has, so that a need which nothing meets fails there."""
        return 1 << 2 * len(self._candidates.releases.of(need.name))

    def _record(self, node: _Node, position: int, parent: ReleaseId, needs: Sequence[Need]) -> None:
        for need in needs:
            by_position = self._edges[need.name].setdefault(node, {})
            by_position.setdefault(position, []).append(Edge(need, parent))
            if need.name in self._exhausted:
                self._admit_late(need)

    def _admit_late(self, need: Need) -> None:
        """A need may let in a file, such as a yanked one, that was given up under other needs."""
        limits = self._candidates.needs.limits_on(need.name)
        now = self._candidates.in_order(need.name, [need, *limits], self._exhausted[need.name])
        first = next(now, None)
        if first and first not in self._late[need.name]:
            usual = self._candidates.in_order(need.name, limits, 1 << first.position)
            if next(usual, None) is None:
                self._late[need.name].append(first)
                self.must_run_again = True

    def _active_edges(self, name: str) -> list[Edge]:
        """The needs on a package of the user, and of the packages that are chosen."""
        edges = list(self._root_edges.get(name, ()))
        for node, by_position in self._edges[name].items():
            edges += by_position.get(self._decisions.get(node, -1), ())
        return edges

    def _add_clause(self, node: _Node, bits: int, other: Term[_Node, int]) -> None:
        terms = [Term(node, _Range(bits), positive=True), other]
        self._clauses.append(Incompatibility(terms, cause=IncompatibilityCause.DEPENDENCY))

    def _note_conflict(self, parent: str, name: str, edges: list[Edge]) -> None:
        kept = self._conflicts[parent, name]
        if edges and len(kept) < _CONFLICTS_KEPT and edges not in kept:
            kept.append(edges)

    def _unsolved(self, in_proof: set[str] | None) -> Unsolved:
        """Conflicts that the search got round are no part of the proof, and are left out."""
        proved = [pair for pair in self._conflicts if in_proof and in_proof.issuperset(pair)]
        conflicts = [kept for pair in proved or self._conflicts for kept in self._conflicts[pair]]
        edges = {name: list(listed) for name, listed in self._root_edges.items()}
        for name, by_node in self._edges.items():
            for by_position in by_node.values():
                edges.setdefault(name, []).extend(chain.from_iterable(by_position.values()))
        return Unsolved(conflicts, edges, gave_up=in_proof is None)


def _names_in(proof: Incompatibility[Any, Any] | None) -> Iterator[str]:
    """Yield the packages that a proof of failure mentions."""
    waiting = [proof]
    seen = set()
    while waiting:
        step = waiting.pop()
        if step is not None and id(step) not in seen:
            seen.add(id(step))
            yield from (term.package.name for term in step.terms if isinstance(term.package, _Node))
            waiting += [step.cause_left, step.cause_right]
