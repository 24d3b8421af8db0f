"""Fetching a Python from conda-forge."""

from __future__ import annotations

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from cudalock.build.interpreters import Interpreter, probe_interpreter, satisfies
from cudalock.core.findings import Finding, Refused, Undetermined
from cudalock.cuda.values import Glibc, PythonVersion
from cudalock.files.storage import write_text
from cudalock.host.probe import current_glibc, current_platform
from cudalock.index.channels import Channels, Record, system_packages
from cudalock.index.condarc import default_channel
from cudalock.index.rattler.process import Rattler
from cudalock.index.sources import Network
from cudalock.system.layout import python_path

CHANNEL = default_channel()


def fetch_interpreter(
    oldest: PythonVersion, folder: Path, network: Network, downloads: Sequence[Path] = ()
) -> Interpreter:
    """Install the newest CPython of a series into a new folder, which is removed on failure."""
    fix = _install_one(oldest)
    missing = f"this machine has no Python {oldest}"
    saved = next(filter(None, (_saved_records(oldest, place) for place in downloads)), None)
    if network.offline and not saved:
        message = f"{missing}, and --offline rules out fetching one from {CHANNEL}"
        raise Undetermined(Finding("python-missing", "error", message, fix))

    found = None
    try:
        records = saved or python_records(oldest, current_platform(), current_glibc(), network)
        _install(records, folder, network)
        named = folder.glob(f"bin/python{oldest.major}.{oldest.minor}")
        found = probe_interpreter(next(named, Path(python_path(folder))))
        if found and satisfies(found.version, oldest):
            return found
        found = None
    except Undetermined as error:
        message = f"{missing}, and fetching one from {CHANNEL} failed\n{error}"
        fix += f"\nif {CHANNEL} has a mirror here, set CONDA_CHANNEL_ALIAS"
        raise Undetermined(Finding("network", "error", message, fix)) from None
    finally:
        if found is None:
            shutil.rmtree(folder, ignore_errors=True)
    message = f"{missing}, and the one from {CHANNEL} does not run here"
    raise Refused(Finding("python-missing", "error", message, fix))


def python_records(
    oldest: PythonVersion, platform: str, glibc: Glibc | None, network: Network
) -> list[Record]:
    """Return the packages that make up the newest CPython of a series."""
    # From 3.13 there are free-threaded builds, whose names end in cp313t.
    build = f" *_cp{oldest.major}{oldest.minor}" if oldest.series >= (3, 13) else ""
    spec = f"python >={oldest},<{oldest.major}.{oldest.minor + 1}.0a0{build}"
    with Rattler(network) as rattler:
        if setting := rattler.settings.forbidding(CHANNEL):
            message = (
                f"this machine has no Python {oldest}, and {CHANNEL} is ruled out by {setting}"
            )
            raise Refused(Finding("python-missing", "error", message, _install_one(oldest)))
        channels = Channels(rattler, platform, exclude_newer=None)
        channels.add(CHANNEL, "")
        channels.load(["python"])
        records = channels.solve([spec], virtual=system_packages(platform, glibc))
    if isinstance(records, str):
        message = f"this machine has no Python {oldest}, and {CHANNEL} has none for it\n{records}"
        raise Refused(Finding("python-missing", "error", message, _install_one(oldest)))
    return records


def save_records(records: Sequence[Record], oldest: PythonVersion, folder: Path) -> list[Path]:
    """List some packages in a folder of downloads, and return where their files belong."""
    places = ["/".join([record.url.split("/")[-2], record.filename]) for record in records]
    listed = [
        {**asdict(record), "url": place} for record, place in zip(records, places, strict=True)
    ]
    write_text(_listing(oldest, folder), json.dumps(listed, indent=1))
    return [folder / place for place in places]


def _saved_records(oldest: PythonVersion, folder: Path) -> list[Record]:
    try:
        listed = json.loads(_listing(oldest, folder).read_bytes())
        return [Record(**record | {"url": (folder / record["url"]).as_uri()}) for record in listed]
    except (OSError, ValueError, TypeError, KeyError):
        return []


def _listing(python: PythonVersion, folder: Path) -> Path:
    return folder / f"python-{python.major}.{python.minor}.json"


def _install_one(oldest: PythonVersion) -> str:
    return f"install Python {oldest} or a later {oldest.major}.{oldest.minor}.x, and put it on PATH"


def _install(records: Sequence[Record], folder: Path, network: Network) -> None:
    listed = [{**asdict(record), "filename": record.filename} for record in records]
    with Rattler(network) as rattler:
        job = {"prefix": str(folder), "platform": current_platform(), "progress": False}
        rattler.ask("install", records=listed, **job)
