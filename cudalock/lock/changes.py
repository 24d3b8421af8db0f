"""What differs between two locks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from cudalock.core.redaction import PLACEHOLDER
from cudalock.lock.graph import packages_of
from cudalock.lock.model import Lock, LockedPackage, LockedTarget


@dataclass(frozen=True, slots=True)
class Change:
    target: str
    kind: str
    """target, driver, gpus, glibc, platform, python, cuda, package, variable or setting."""
    name: str
    old: str | None
    new: str | None
    narrows: bool = False
    """Some machine that ran the old lock does not run the new one."""
    because: str | None = None
    """The package that shuts those machines out."""

    def __str__(self) -> str:
        return f"{self._what}, because of {self.because}" if self.because else self._what

    @property
    def _what(self) -> str:
        if self.kind == "gpus":
            return (
                f"no longer runs on {self.old}" if self.narrows else f"now also runs on {self.new}"
            )
        if self.old and self.new:
            return f"{self.name} {self.old} -> {self.new}"
        return f"+ {self.name} {self.new}" if self.new else f"- {self.name} {self.old}"


def compare_locks(old: Lock, new: Lock) -> list[Change]:
    """What shuts a machine out comes first."""
    changes = []
    for name in sorted({target.name for target in (*old.targets, *new.targets)}):
        before, after = old.find(name), new.find(name)
        if before and after:
            changes += compare_targets(before, after)
        else:
            was, now = (name, None) if before else (None, name)
            changes.append(Change(name, "target", "target", was, now, narrows=not after))
    return sorted(changes, key=lambda change: not change.narrows)


def compare_targets(old: LockedTarget, new: LockedTarget) -> list[Change]:
    changes = [*_machines(old, new), *_settings(old, new), *_packages(old, new)]
    changes = [replace(e, because=_cause(e, old, new)) if e.narrows else e for e in changes]
    return sorted(changes, key=lambda change: not change.narrows)


def _cause(change: Change, old: LockedTarget, new: LockedTarget) -> str | None:
    """The most prominent new file that has the raised floor by itself."""
    # These are slow to import, and most changes raise no floor.
    from cudalock.cuda.runs_on import architectures, lowest_driver

    def has_the_floor(package: LockedPackage) -> bool:
        builds, machine = [package.evidence], new.solved_for
        if change.kind == "driver":
            return lowest_driver(builds, machine, new.cuda) == new.runs_on.driver
        if change.kind == "gpus":
            own, lost = (
                architectures(builds, machine),
                {*old.runs_on.architectures} - {*new.runs_on.architectures},
            )
            return bool(own) and not lost <= set(own)
        return change.kind == "glibc" and package.glibc == new.runs_on.glibc

    def prominence(package: LockedPackage) -> tuple[bool, bool]:
        is_asked = any(package in packages_of(new, line) for line in new.requested)
        return not is_asked, bool(
            package.evidence.family and package.evidence.family.follows_framework
        )

    known = {package.sha256 for package in old.packages} - {""}
    arrived = (p for p in new.packages if p.sha256 not in known and p.name not in new.trusted)
    cause = min(filter(has_the_floor, arrived), key=prominence, default=None)
    return f"{cause.name} {cause.version}" if cause else None


def _machines(old: LockedTarget, new: LockedTarget) -> Iterator[Change]:
    was, now = old.runs_on, new.runs_on
    if was.driver != now.driver:
        rose = bool(now.driver and (was.driver is None or was.driver < now.driver))
        yield _change(new, "driver", "oldest driver", was.driver, now.driver, rose)
    for chips, lost in (
        (set(was.architectures) - set(now.architectures), True),
        (set(now.architectures) - set(was.architectures), False),
    ):
        if listed := ", ".join(chip.sm for chip in sorted(chips)):
            yield Change(
                new.name, "gpus", "GPUs", listed if lost else None, None if lost else listed, lost
            )
    if was.glibc != now.glibc:
        rose = bool(now.glibc and (was.glibc is None or was.glibc < now.glibc))
        yield _change(new, "glibc", "oldest glibc", was.glibc, now.glibc, rose)
    if old.solved_for.platform != new.solved_for.platform:
        yield _change(
            new, "platform", "platform", old.solved_for.platform, new.solved_for.platform, True
        )
    if old.solved_for.python.series != new.solved_for.python.series:
        yield _change(new, "python", "Python", old.solved_for.python, new.solved_for.python, False)
    if old.cuda != new.cuda:
        yield _change(new, "cuda", "CUDA", old.cuda, new.cuda, False)


def _change(
    target: LockedTarget, kind: str, name: str, old: object, new: object, narrows: bool
) -> Change:
    return Change(target.name, kind, name, str(old or "none"), str(new or "none"), narrows)


def _settings(old: LockedTarget, new: LockedTarget) -> Iterator[Change]:
    """What changes how an environment is made or started, besides its packages."""
    for name, was, now in _differences(_variables(old), _variables(new)):
        yield Change(new.name, "variable", f"variable {name}", was, now)
    for name, was, now in _differences(_target_settings(old), _target_settings(new)):
        yield Change(new.name, "setting", name, was, now)
    same_series = old.runs_on.python.series == new.runs_on.python.series
    if old.runs_on.python != new.runs_on.python and (
        same_series or old.solved_for.python == new.solved_for.python
    ):
        yield _change(
            new, "setting", "oldest Python", old.runs_on.python, new.runs_on.python, False
        )


def _variables(target: LockedTarget) -> dict[str, str]:
    return {name: repr(value) for name, value in target.variables}


def _target_settings(target: LockedTarget) -> dict[str, str]:
    tools, machine = target.toolchain, target.solved_for
    settings = {
        "solved for": "" if machine.gpus else "the CPU",
        "compiled for": ", ".join(gpu.capability.sm for gpu in machine.gpus) if tools else "",
        "nvcc": f"{tools.cuda} from {tools.nvcc}" if tools else "",
        "nvcc's archives": ", ".join(f"{a.name} ({a.sha256[:8]})" for a in target.archives),
        "parts": ", ".join(part.replace(":", " ") for part, _ in target.parts),
        "default parts": ", ".join(target.default_parts).replace(":", " "),
        "trusted": ", ".join(target.trusted),
        "sends": ", ".join(target.sends),
    }
    return {name: value for name, value in settings.items() if value}


def _package_settings(package: LockedPackage) -> dict[str, str]:
    """All that decides how one file, folder or commit is installed and loaded."""
    settings = {
        "source": package.source,
        "folder": package.path if package.source == "path" else None,
        "subdirectory": package.subdirectory,
        "editable": package.editable,
        "compiled": package.compiled,
        "variables": PLACEHOLDER.findall(f"{package.url} {package.page}"),
        "built with": [f"{each.name} {_build(each)}" for each in package.build_requirements],
        "noarch": package.conda and package.conda.noarch,
    }
    if package.evidence.kind != "plain" or package.evidence.torch_link:
        settings |= package.evidence.to_dict()
    for key in ("paths", "learned"):  # which have no effect
        settings.pop(key, None)
    return {
        key: ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        for key, value in settings.items()
        if value
    }


def _differences(
    old: Mapping[str, str], new: Mapping[str, str]
) -> Iterator[tuple[str, str | None, str | None]]:
    for key in sorted({*old, *new}):
        if old.get(key) != new.get(key):
            yield key, old.get(key), new.get(key)


def _packages(old: LockedTarget, new: LockedTarget) -> Iterator[Change]:
    before, after = ({p.line_name: p for p in t.packages} for t in (old, new))
    requested = "\n".join(new.requested)
    for name in sorted({*before, *after}, key=lambda each: (each not in requested, each)):
        one, other = before.get(name), after.get(name)
        if not (one and other) or one.version != other.version:
            was, now = (each.version if each else None for each in (one, other))
            yield Change(new.name, "package", name, was, now)
        elif (one.sha256, one.commit) != (other.sha256, other.commit):
            yield Change(new.name, "package", name, _build(one), _build(other))
        else:
            for key, was, now in _differences(_package_settings(one), _package_settings(other)):
                yield Change(new.name, "setting", f"{name}: {key}", was, now)


def _build(package: LockedPackage) -> str:
    build = package.conda.build if package.conda else (package.commit or package.sha256)[:8]
    return f"{package.version} ({build})"
