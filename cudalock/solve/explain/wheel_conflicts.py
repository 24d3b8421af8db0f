"""Finding and wording a conflict between requirements."""

from __future__ import annotations

from collections.abc import Sequence

from cudalock.solve.solution import Edge, Failure, Need
from cudalock.solve.wheels.candidates import Candidates


def clearest_conflict(candidates: Candidates, failure: Failure) -> tuple[str, list[Edge]]:
    """The fewest needs on one package that cannot hold together, from the newest parents."""
    for conflict in failure.conflicts:
        for name in dict.fromkeys(edge.need.name for edge in conflict):
            by_parent: dict[object, Edge] = {}
            for edge in conflict:
                if edge.need.name == name:
                    by_parent.setdefault(
                        (edge.parent.name, edge.need.demand) if edge.parent else edge, edge
                    )
            edges = list(by_parent.values())
            if _can_hold(candidates, name, edges):
                continue
            for edge in list(edges):
                rest = [other for other in edges if other != edge]
                edges = rest if rest and not _can_hold(candidates, name, rest) else edges
            return name, edges
    name = failure.conflicts[0][0].need.name
    return name, [edge for edge in failure.conflicts[0] if edge.need.name == name][:3]


def _can_hold(candidates: Candidates, name: str, edges: Sequence[Edge]) -> bool:
    needs = [edge.need for edge in edges]
    needs += candidates.limits_on(name)
    return any(candidates.admits(file, needs) for file in candidates.files(name, needs))


def unsatisfied(
    places: Sequence[str], candidates: Candidates, name: str, needs: list[Need]
) -> tuple[str, str]:
    code, supplied = "unresolvable-spec", candidates.combination.supplied
    if build := supplied.supplier(name):
        unmet = [
            (n, text) for n in needs if (text := supplied.objection(name, n.specifier, n.demand))
        ]
        code = unmet[0][0].demand.code if unmet and unmet[0][0].demand else code
        fault = unmet[0][1] if unmet else "does not work with the wheels"
        return code, f"conda's {build} {fault}, and no wheel may take its place"
    releases = candidates.releases.of(name)
    cutoff = candidates.problem.request.options.exclude_newer
    dated = f" by {cutoff:%Y-%m-%d}, the date of --exclude-newer" if cutoff else ""
    if not releases:
        where = ", ".join(places) or "any source: --no-index leaves none"
        return code, f"there is no package {name} in {where}{dated}"
    matching = [r for r in releases if all(need.allows(r.version) for need in needs)]
    if not matching and len(needs) > 1:
        return code, f"no release of {name} satisfies all of these"
    if not matching:
        newest = next((r for r in releases if not r.version.is_prerelease), releases[0])
        span = f"{releases[-1].version} to {newest.version}"
        return code, f"no release matches {needs[0]}; there are {span}{dated}"
    release = next((r for r in matching if not r.version.is_prerelease), matching[0])
    label = f"{name} {release.version}"
    if release.obstacle:
        code = "system-abi" if release.obstacle.kind == "glibc" else code
        return code, f"{label} {release.obstacle.text}"
    if problem := candidates.unusable(release.files[0]):
        return code, f"{label} {problem}"
    if any(need.wanted and need.wanted.hashes for need in needs):
        return code, f"no file of {label} for this target has one of the listed hashes"
    if release.version.is_prerelease and candidates.problem.request.options.only_final:
        return code, f"{label} is a pre-release, which --only-final rules out"
    if release.yanked is not None:
        return code, f"{label} was yanked ({release.yanked or 'no reason given'}); pin it to use it"
    return code, f"no release of {name} works with the other packages"
