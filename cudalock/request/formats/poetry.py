"""Poetry's tables, restated in the standard ones and uv's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from packaging.utils import canonicalize_name

from cudalock.index.sources import DEFAULT_INDEX

_PUBLIC = "pypi"
_PLACES = ("git", "rev", "tag", "branch", "url", "path", "subdirectory")


def as_standard(document: dict[str, Any]) -> dict[str, Any]:
    """Restate one of Poetry's dependencies as a standard requirement.

    Raises ValueError for a constraint that Poetry itself would not take.
    """
    poetry = document.get("tool", {}).get("poetry")
    if not poetry:
        return document
    project, uv = document.setdefault("project", {}), document["tool"].setdefault("uv", {})
    project.setdefault("name", poetry.get("name", ""))
    sources, indexes = uv.setdefault("sources", {}), uv.setdefault("index", [])
    for row in poetry.get("source", ()):
        indexes.append({"name": row["name"], "url": _address(row), "explicit": True})

    def lines(table: dict[str, Any], *, optional: bool = False) -> list[str]:
        found = []
        for name, value in table.items():
            for each in value if isinstance(value, list) else [value]:
                each = each if isinstance(each, dict) else {"version": each}
                if name != "python" and each.get("optional", False) == optional:
                    found.append(_line(name, each))
                    if source := _source(each, found[-1], indexes):
                        listed = sources.setdefault(name, [])
                        if source not in listed:
                            listed.append(source)
        return found

    own = poetry.get("dependencies", {})
    required, optional = lines(own), lines(own, optional=True)
    if "dependencies" not in project:
        project["dependencies"], project["dynamic"] = required, []
    if "python" in own:
        project.setdefault("requires-python", _bounds(own["python"]))
    for extra, names in poetry.get("extras", {}).items():
        members = set(map(canonicalize_name, names))
        chosen = [e for e in optional if canonicalize_name(e.split()[0].split("[")[0]) in members]
        project.setdefault("optional-dependencies", {})[extra] = chosen
    groups = {name: row.get("dependencies", {}) for name, row in poetry.get("group", {}).items()}
    if "dev-dependencies" in poetry:
        groups["dev"] = {**groups.get("dev", {}), **poetry["dev-dependencies"]}
    for name, table in groups.items():
        document.setdefault("dependency-groups", {}).setdefault(name, []).extend(lines(table))
    return document


def sources_in_order(document: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The option for each source that Poetry would search, with that source's row.

    Primary sources come first, and switch the public index off unless it is one of them.
    """
    rows = document.get("tool", {}).get("poetry", {}).get("source", ())
    by_priority: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for row in rows:
        older = next((key for key in ("default", "secondary") if row.get(key)), "primary")
        by_priority[row.get("priority", older)].append({"name": row["name"], "url": _address(row)})
    first = [*by_priority["default"], *by_priority["primary"]]
    later = [*by_priority["secondary"], *by_priority["supplemental"]]
    for row in first[:-1]:
        yield "--extra-index-url", row
    for row in first[-1:]:
        yield "--index-url", row
    for row in later:
        yield "--later-index-url", row


def _address(row: dict[str, Any]) -> str:
    return DEFAULT_INDEX if row["name"].lower() == _PUBLIC and "url" not in row else str(row["url"])


def _line(name: str, row: dict[str, Any]) -> str:
    from poetry.core.factory import Factory

    conditions: dict[str, Any] = {
        key: row[key] for key in ("python", "platform", "markers") if key in row
    }
    marker = Factory.create_dependency(name, {"version": "*", **conditions}).marker
    extras = f"[{','.join(row['extras'])}]" if row.get("extras") else ""
    line = f"{name}{extras} {_bounds(row.get('version', '*'))}".strip()
    return line if marker.is_any() else f"{line} ; {marker}"


def _bounds(constraint: str) -> str:
    """Restate a version constraint of Poetry's.

    `a || b` has no standard form. It is taken as its last choice, which is the newest.
    """
    from poetry.core.constraints.version import Version, parse_constraint

    parsed = parse_constraint(constraint)
    if "||" in str(parsed) and "|" in constraint:
        parsed = parsed.flatten()[-1]
    if "||" in str(parsed):  # a range with holes, which is already standard but for ^ and ~
        return ",".join(_bounds(clause) for clause in constraint.split(","))
    if parsed.is_any():
        return ""
    return f"=={parsed}" if isinstance(parsed, Version) else str(parsed)


def _source(row: dict[str, Any], line: str, indexes: list[dict[str, Any]]) -> dict[str, Any]:
    source = {key: row[key] for key in _PLACES if key in row}
    source |= {"editable": True} if row.get("develop") else {}
    if name := row.get("source"):
        listed = (
            index["name"] for index in indexes if index.get("name", "").lower() == name.lower()
        )
        source["index"] = next(listed, name)
        if name.lower() == _PUBLIC and source["index"] not in [e.get("name") for e in indexes]:
            indexes.append({"name": name, "url": DEFAULT_INDEX, "explicit": True})
    return source | {"marker": line.partition(";")[2]} if source and ";" in line else source
