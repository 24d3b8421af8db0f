"""Installing a lock's conda packages."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cudalock.core.findings import Finding, Refused, Undetermined
from cudalock.core.redaction import redact
from cudalock.cuda.target import MACHINES
from cudalock.index.sources import Network
from cudalock.install.options import InstallOptions
from cudalock.lock.model import LockedPackage, LockedTarget
from cudalock.system import layout


def stem(package: LockedPackage) -> str:
    """Return name-version-build, as conda-meta names a package's record."""
    return f"{package.name}-{package.version}-{package.conda.build if package.conda else ''}"


def has_layer(root: Path, packages: Sequence[LockedPackage]) -> bool:
    """Does conda-meta have a record of every one of these packages?"""
    return all(
        os.path.exists(root / "conda-meta" / f"{stem(package)}.json") for package in packages
    )


def conda_toolkit(target: LockedTarget, root: Path) -> Path:
    """Return the folder in which conda's CUDA packages put their headers and libraries."""
    machine = MACHINES[target.solved_for.platform].replace("aarch64", "sbsa")
    return root / "targets" / f"{machine}-linux"


def install_layer(
    target: LockedTarget, lock_dir: Path, root: Path, options: InstallOptions, network: Network
) -> None:
    """Install the conda packages, each checked against its sha256. Link scripts are not run."""
    from cudalock.index.rattler.process import Rattler, RattlerFailed

    records = [_record(package, lock_dir) for package in target.conda_layer]
    shown = options.terminal is not None
    try:
        with Rattler(network, show_progress=shown) as rattler:
            platform = target.solved_for.platform
            rattler.ask(
                "install", records=records, prefix=str(root), platform=platform, progress=shown
            )
    except RattlerFailed as error:
        raise _explain(error.detail, target.conda_layer, options.offline) from None
    finally:
        if options.terminal:
            options.terminal(b"\r\x1b[K")  # takes the line of progress away


def _record(package: LockedPackage, lock_dir: Path) -> dict[str, object]:
    assert package.conda is not None
    return {
        "name": package.name,
        "version": package.version,
        "build": package.conda.build,
        "build_number": package.conda.build_number,
        "url": package.location(lock_dir),
        "filename": package.filename,
        "sha256": package.sha256,
        "md5": package.conda.md5,
        "size": package.size,
        "noarch": package.conda.noarch,
        "depends": package.conda.depends,
    }


def _explain(
    detail: str, packages: Sequence[LockedPackage], offline: bool
) -> Refused | Undetermined:
    """Turn py-rattler's error into a finding."""
    lines = "\n".join(line.strip() for line in detail.splitlines() if line.strip())[:1000]
    if "path outside the prefix" in detail:
        return Refused(Finding("damaged-file", "error", lines, "lock another build of it"))
    if re.search("(?i)hash mismatch|sha-?256", detail):
        message = f"a conda package is not the file that was locked\n{lines}"
        return Refused(Finding("hash-mismatch", "error", message, "check the mirror or proxy"))
    urls = (package.url for package in packages if package.url and package.filename in detail)
    url = redact(next(urls, ""))
    # It unpacks as it downloads, so a cut or a portal's page shows as a broken archive.
    garbled = url and re.search("(?i)invalid (zip|checksum)|unexpected (eof|end)|bzip2", detail)
    if garbled or re.search("(?i)http|connect|request|dns", detail):
        if offline:
            message = f"a conda package is not in the cache\n{lines.splitlines()[0]}"
            fix = "run once without --offline, or use `install --download`"
        else:
            message = f"a conda package cannot be fetched from {url or 'its channel'}\n{lines}"
            fix = "check the network and retry"
        return Undetermined(Finding("network", "error", message, fix))
    return Refused(
        Finding("install-failed", "error", f"the conda packages did not install\n{lines}")
    )


def _link_scripts(
    packages: Iterable[LockedPackage], root: Path
) -> Iterator[tuple[LockedPackage, Path]]:
    """Yield the scripts that installed packages want to have run."""
    for package in packages:
        for action in ("pre-link", "post-link"):
            script = root / layout.COMMANDS / f".{package.name}-{action}{layout.SCRIPT_SUFFIX}"
            if script.exists():
                yield package, script


def run_link_scripts(target: LockedTarget, root: Path, env: Mapping[str, str]) -> None:
    """Run the packages' link scripts in dependency order.

    py-rattler could run them, but would not tell of one that fails.
    """
    from cudalock.lock.graph import in_dependency_order
    from cudalock.system import children
    from cudalock.system.shell import script_command

    for package, script in list(_link_scripts(in_dependency_order(target.conda_layer), root)):
        assert package.conda is not None
        known = {"PREFIX": str(root), "PKG_NAME": package.name, "PKG_VERSION": package.version}
        known["PKG_BUILDNUM"] = str(package.conda.build_number)
        status, output = children.run(script_command(str(script)), script.parent, {**env, **known})
        if status:
            tail = output.decode(errors="replace").strip().splitlines()[-5:]
            headline = f"the link script of {package.name} ended with status {status}"
            raise Refused(Finding("install-failed", "error", "\n".join([headline, *tail])))


def skipped_scripts(target: LockedTarget, root: Path) -> list[Finding]:
    """Return a warning that names the packages with link scripts, if there are any."""
    scripts = _link_scripts(target.conda_layer, root)
    names = ", ".join(dict.fromkeys(package.name for package, _ in scripts))
    if not names:
        return []
    message = f"the link scripts of {names} were not run\nwhat they do or download is not locked"
    folder = root / layout.COMMANDS
    fix = f"if a package needs its script, read it in {folder}, and install with --link-scripts"
    return [Finding("link-script-skipped", "warning", message, fix)]
