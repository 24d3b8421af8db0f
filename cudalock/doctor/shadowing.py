"""Copies of a library that win over the environment's own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from cudalock.binary.loader import Loaded
from cudalock.core.findings import Finding, Severity
from cudalock.cuda.libraries import component_of, soname_version
from cudalock.doctor.installation import Installation
from cudalock.doctor.remedies import unshadow
from cudalock.doctor.replay import Load
from cudalock.doctor.symptoms import Symptom


def shadowed(installation: Installation, load: Load, library: Loaded) -> Iterator[Symptom]:
    """Report a CUDA library that is loaded in place of the environment's.

    A foreign copy often works, so this alone is a warning; an older cuDNN does not.
    """
    component = component_of(library.name)
    if not component or installation.environment.holds(library.path):
        return
    for hidden in installation.hidden_by(library, library.name)[:1]:
        found = _release(soname_version(os.path.basename(os.path.realpath(library.path))))
        own = _release(installation.owners(hidden)[0].version)
        if component.name == "cudnn" and len(found) == 2 and found < own:
            older, newer = (".".join(map(str, each)) for each in (found, own))
            headline = f"{load.package} gets cuDNN {older} in place of the environment's {newer}"
            yield hiding(installation, library, hidden, headline, "error")
        else:
            headline = f"{load.package} gets another {library.name} than the environment's"
            yield hiding(installation, library, hidden, headline, "warning")


def hiding(
    installation: Installation, winner: Loaded, hidden: str, headline: str, severity: Severity
) -> Symptom:
    is_cudnn = winner.name.startswith("libcudnn") and severity == "error"
    message = (
        f"{headline}\n{installation.short(winner.path)} wins, through {winner.route}\n"
        f"it hides {installation.short(hidden)}"
    )
    code = "cudnn-mismatch" if is_cudnn else "cuda-lib-shadowed"
    finding = Finding(code, severity, message, unshadow(installation, winner, hidden))
    return Symptom(finding, os.path.dirname(winner.path))


def mixed_parts(installation: Installation, load: Load) -> Iterator[Symptom]:
    assert load.by
    part, whole = load.group[0], load.by
    folder = os.path.dirname(os.path.realpath(whole.path))
    if os.path.dirname(os.path.realpath(part.path)) == folder:
        return
    own = os.path.join(folder, load.name)
    headline = f"{whole.name} gets its {load.name} from another place than itself"
    if "builtins" in load.name:
        # Where the name has no version, only the soname tells the release.
        releases = [soname_version(each.file.soname or "") for each in (part, whole)]
        if not soname_version(load.name) and releases[0] != releases[1]:
            message = f"{headline}\n{part.path} is of CUDA {releases[0]}, through {part.route}"
            finding = Finding("nvrtc-builtins", "error", message, unshadow(installation, part, own))
            yield Symptom(finding, whole.name)
    elif os.path.exists(own):
        same = os.path.getsize(own) == os.path.getsize(part.path)
        yield hiding(installation, part, own, headline, "warning" if same else "error")


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", version)[:2]))
