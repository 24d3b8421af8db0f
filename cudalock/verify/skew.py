"""From an import that failed to the two packages that do not go together, and a fix."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cudalock.core.findings import Finding
from cudalock.doctor.imports import InstalledModules
from cudalock.imports import table
from cudalock.imports.errors import failed_use
from cudalock.imports.uses import Use
from cudalock.imports.walk import Break, Place
from cudalock.solve.runtime_fixes import Revisit
from cudalock.verify.process import StepResult
from cudalock.verify.signatures import UNRECOGNISED, diagnose

_MOST_FINDINGS = 6


class Skew:
    """Collects one finding for each pair of packages."""

    def __init__(self, installed: InstalledModules, revisit: Revisit) -> None:
        self._installed, self._revisit = installed, revisit
        self._found: dict[object, Finding] = {}

    @property
    def findings(self) -> list[Finding]:
        return list(self._found.values())

    def add(self, who: str, start: Place, result: StepResult) -> None:
        """Record one failed import. `start` is the import that was tried, and `who` has it."""
        if len(self._found) >= _MOST_FINDINGS:
            return
        error: Mapping[str, Any] = result.facts[-1] if result.facts else {"text": "", "places": []}
        places = [] if start.package else [start]
        for file, line in error["places"]:
            if owner := self._installed.owner(file):
                places.append(Place(*owner, Use(line, "")))
        use = failed_use(error["text"])
        if use and (found := self._break(use, places, start)):
            pair = (found.importer, found.provider or found.name)
            if pair not in self._found:
                self._found[pair] = self._of_break(found)
        elif error["text"] not in self._found or result.death:
            known = diagnose(replace(result, probe=who, step="import"), who)
            self._found[error["text"] or who] = self._of_other_error(known, places)

    def _break(self, use: Use, places: list[Place], start: Place) -> Break | None:
        """The culprit is the last place outside the package that lacks the name."""
        if not start.package and use.top == start.use.top and len(places) == 1:
            use = start.use if use.dotted.startswith(start.use.module) else use
        module = self._installed.site.find(use.top)
        provider = module.package.name if module and module.path else None
        if table.is_standard(use.top):
            provider = table.PYTHON
        outside = [p for p in places if not (p.package and p.package.name == provider)]
        if not outside or (provider is None and use.names):
            return None
        place = outside[-1]
        if place.package is None and provider and provider != table.PYTHON:
            # The message may name an inner module, where the project wrote the public one.
            use = start.use if start.use.top == use.top else use
        removal = table.removal_of(use.dotted)
        return Break(
            place=replace(place, use=use._replace(line=place.use.line)),
            use=use,
            name=removal.name if removal and provider else use.dotted,
            provider=provider,
            is_certain=True,
            removal=removal if removal and provider in removal.packages else None,
        )

    def _of_break(self, found: Break) -> Finding:
        is_too_new = found.provider == table.PYTHON and found.removal is None
        if advised := not is_too_new and self._revisit.advice_on_break(found):
            return replace(advised, severity="error")
        message = f"{found.clause}, which is not installed"
        if found.provider:
            version = self._installed.versions[found.provider]
            message = f"{found.clause}, which {found.provider} {version} does not have"
        if found.importer:
            message += f"\nat {found.place.line}"
        fix = found.edit or ""
        if not found.provider and (known := table.providers(found.use.dotted)):
            fix = f"add {known[0]}"
        return Finding("version-skew", "error", message, fix)

    def _of_other_error(self, finding: Finding, places: list[Place]) -> Finding:
        """An error of no known kind, raised in one package on behalf of another."""
        packages = [each.package for each in places if each.package]
        callers = [each for each in packages if each is not packages[-1]]
        if finding.code != UNRECOGNISED or not callers:
            return finding
        caller, callee = callers[-1], packages[-1]
        message = f"{finding.message}\nit was raised in {callee}, called from {caller}"
        return replace(
            finding, message=message, fix=self._revisit.advice_on_pair(caller.name, callee.name)
        )
