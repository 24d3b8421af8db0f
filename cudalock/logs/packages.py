"""Causes that lie in the releases of packages: version skew, and the errors of pip."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from cudalock.cuda.building import ADD_NVCC, recipe_of
from cudalock.diagnosis.imports import MATCHING_RELEASES, SKEW, cause_of_break, failed_use
from cudalock.diagnosis.remedies import Advice, Install, KnownPackage, Remedy, for_this_torch
from cudalock.diagnosis.tables import signatures
from cudalock.imports import table
from cudalock.imports.uses import Use
from cudalock.imports.walk import Break
from cudalock.logs.guesses import (
    Frame,
    Guess,
    LoggedError,
    MissingName,
    PythonsOf,
    guess,
    package_of,
)

_COMPILED = re.compile(r"(^|\.)_(C|ext)\w*$|_(cuda|cpp|C)$")
_RELAX = "run `cudalock solve --relax` on the file: it finds the smallest change that works"


def missing_name(error: LoggedError) -> Iterator[Guess]:
    """Judge a module, a name or a module's attribute that is missing."""
    use = failed_use(error.line) or _from_source_line(error)
    if use is None:
        return
    top = Frame(use.module).top or use.top
    importer = _importer(error, top)
    removal = table.removal_of(use.dotted)

    def lacked_by(provider: str | None) -> Break:
        return Break(
            use=use, name=use.dotted, importer=importer, provider=provider, removal=removal
        )

    if removal:
        yield Guess(3, cause_of_break(lacked_by(removal.packages[0])))
    elif table.is_standard(use.top):
        if importer and use.names:
            code, message, remedies = cause_of_break(lacked_by(table.PYTHON))
            yield guess(2, code, message, Install([importer], upgrade=True), *remedies)
    elif _COMPILED.search(use.dotted) and (importer or "." in use.dotted or not use.names):
        yield _of_unbuilt_module(error, use, package_of(top) if "." in use.dotted else importer)
    elif use.dotted != top:
        yield _of_other_release(error, lacked_by(package_of(top)))
    elif (cause := cause_of_break(lacked_by(None))).remedies:
        yield Guess(2, cause)
    elif importer:
        yield guess(1, SKEW, cause.message, f"see which package {importer} documents for {use.top}")


def stated_removal(error: LoggedError) -> Iterator[Guess]:
    """Judge an error that itself says which release removed something."""
    name = error.values["package"].lower()
    since = error.values["since"]
    package = error.package if name == "version" else next(iter(table.providers(name)), None)
    if package:
        message = f"{_importer(error, name) or 'the program'} uses what {package} {since} removed"
        yield guess(3, SKEW, message, Install([f"{package}<{since}"]), MATCHING_RELEASES)


def changed_call(error: LoggedError) -> Iterator[Guess]:
    """Judge a call with an argument that its function does not take."""
    function = error.values["function"]
    symptom = f"{function}() has no argument {error.values['argument']}"
    owner = function.partition(".")[0]
    if _is_in_model_code(error, owner):
        yield _of_model_code(error, symptom)
        return
    imported = re.findall(rf"from (\w+)[\w.]* import [^\n]*\b{re.escape(owner)}\b", error.context)
    caller = error.frames[-1].top if error.frames else None
    modules = dict.fromkeys(filter(None, [caller, *imported[-1:]]))
    if names := [package_of(module) for module in modules]:
        message = f"{symptom} in this release; {' and '.join(names)} may be too new or too old"
        yield _upgrade(f"{message} for the code on the other side of the call", *names)
    elif "." in function or not error.frames:
        message = f"{symptom} in the installed release of its package"
        yield guess(1, SKEW, message, "pip install -r requirements.txt", MATCHING_RELEASES)


def changed_signature(error: LoggedError) -> Iterator[Guess]:
    """Judge a call with too many or too few arguments, where installed code made it."""
    function = error.values["function"]
    caller = error.frames[-1].top if error.frames else None
    if _is_in_model_code(error, function.partition(".")[0]):
        yield _of_model_code(error, f"{function}() takes other arguments")
    elif caller and caller != "torch":
        package = package_of(caller)
        message = f"{package} calls {function}() as another release of that function took it"
        yield _upgrade(message, package)


def changed_class(error: LoggedError) -> Iterator[Guess]:
    """Judge an attribute that an object lacks, where installed code asked for it."""
    kind = error.values["kind"]
    name = error.values["name"]
    if kind == "NoneType":
        return
    if _is_in_model_code(error, kind):
        yield _of_model_code(error, f"{kind} has no {name}")
        return
    # torch's modules raise the error for whatever class derives from them.
    package = _importer(error, "torch")
    if package and kind[0].isupper():
        message = (
            f"{package} uses {kind}.{name}, which the package with that class may have dropped"
        )
        yield _upgrade(message, package)


def no_release(error: LoggedError) -> Iterator[Guess]:
    """Judge a requirement for which pip finds no file. It lists the releases that it does find."""
    wanted = _requirement(error.values["wanted"])
    if wanted is None:
        return
    message = f"pip finds no file of {wanted.name}{wanted.specifier} for this Python and system"
    fixes: list[Remedy] = [Advice(_RELAX)]
    if nearest := _nearest_offered(error.rest, wanted):
        pin = Install([f"{wanted.name}=={nearest}"], lead="the nearest that it finds: ")
        fixes = [pin, Advice(_RELAX, lead="or ")]
    question = PythonsOf(wanted.name, str(wanted.specifier))
    yield guess(3, "unresolvable-spec", message, *fixes, question=question)


def failed_build(error: LoggedError) -> Iterator[Guess]:
    """Judge a source build of which the log tells only that it failed."""
    if error.culprit:  # the caller knows that much
        return
    name = canonicalize_name(error.values["package"])
    if recipe_of(name):
        message = f"{name} compiles CUDA code against the installed torch, and that failed"
        lead = "with torch and its CUDA's nvcc: "
        fix = Install([name], options=("--no-build-isolation",), lead=lead)
        yield guess(1, "build-failed", message, fix, f"or {ADD_NVCC}")
        return
    spellings = re.escape(name).replace(r"\-", "[-_.]")
    version = re.search(rf"(?i)\b{spellings}(?:-|==)(\d[\w.]*?)(?:\.tar|\.zip|`)", error.context)
    message = f"no wheel of {name} was found for this Python, and its build from source failed"
    fix = Install([name], options=("--prefer-binary",), lead="for a release with a wheel: ")
    question = PythonsOf(name, f"=={version[1]}") if version else None
    yield guess(1, "build-failed", message, fix, question=question)


def own_advice(error: LoggedError) -> Iterator[Guess]:
    """Pass on the package that an error asks for. Nothing else of its command is taken."""
    words = error.values["words"].split()
    first = next((word for word in words if word not in ("-U", "--upgrade")), "")
    if wanted := _requirement(first.strip("'\"").rstrip(".,'\"")):
        message = f"{error.who} asks for {wanted}, which is missing or too old"
        yield guess(2, SKEW, message, Install([str(wanted)], upgrade=True))


def _upgrade(message: str, *packages: str) -> Guess:
    return guess(1, SKEW, message, Install(list(packages), upgrade=True), MATCHING_RELEASES)


def _is_in_model_code(error: LoggedError, kind: str) -> bool:
    """Tell whether the error is in code that came with a model."""
    model_code = signatures().model_code
    if model_code.folder in error.context:
        return True
    return not error.frames and bool(re.fullmatch(model_code.classes, kind))


def _of_model_code(error: LoggedError, symptom: str) -> Guess:
    model_code = signatures().model_code
    package = model_code.package
    message = f"{symptom}: the model's own code is written for another release of {package}"
    fixes: list[Remedy] = [Advice(model_code.saved_with, lead="in the model's folder: ")]
    if series := re.match(r"\d+\.\d+", error.versions.get(package, "")):
        fixes.append(Install([f"{package}<{series[0]}"], lead="or step back: "))
    return guess(1, SKEW, message, *fixes)


def _from_source_line(error: LoggedError) -> Use | None:
    """Return the failed import that a traceback's source line shows.

    Before Python 3.7 the message has only the name, and the traceback has the statement.
    """
    name = error.values.get("name", "")
    modules = re.findall(rf"from (\w[\w.]*) import [^\n]*\b{name}\b", error.context)
    if name and modules:
        return Use(0, modules[-1], (name,))
    return None


def _importer(error: LoggedError, provider: str) -> str | None:
    """Return the package of the last frame outside a top module. None for the user's code."""
    for frame in reversed(error.frames):
        if frame.top != provider:
            return package_of(frame.top) if frame.top else None
    return None


def _of_unbuilt_module(error: LoggedError, use: Use, package: str | None) -> Guess:
    message = (
        f"{use.dotted} is compiled code, and was not built when {package or 'it'} was installed"
    )
    is_in_a_clone = bool(error.frames) and error.frames[-1].module is None
    if is_in_a_clone:
        fix = "in its folder, with an nvcc at hand: pip install --no-build-isolation -e ."
        return guess(2, "cpu-build", message, fix)
    return guess(2, "cpu-build", message, *for_this_torch(error.known(package=package)))


def _of_other_release(error: LoggedError, found: Break) -> Guess:
    """Judge a name that a package lacks, where no table knows of its removal."""
    assert found.provider
    provider = KnownPackage(found.provider, error.versions.get(found.provider, ""))
    code, message, remedies = cause_of_break(found, provider)
    question = MissingName(found, provider)
    if found.importer:
        both = Install([found.importer, provider.name], upgrade=True)
        return guess(3, code, message, both, *remedies, question=question)
    # In the user's own code it may be a typing error, or the module may be their own.
    use = found.use
    is_import = use.kind != "attribute"
    if not (table.providers(use.module) or "-packages" in error.line):
        may_be_installed = is_import and use.names and not error.frames and "(/" not in error.line
        return guess(1 if may_be_installed else 0, code, message, *remedies)
    if is_import:
        weight = 2
    elif error.context.count('File "') > 1 and "Did you mean" not in error.rest:
        weight = 1  # an application's code has run before, so it is seldom mistyped
    else:
        weight = 0
    upgrade = Install([provider.name], upgrade=True, lead="if the code is the newer of the two: ")
    return guess(weight, code, message, upgrade, *remedies, question=question)


def _requirement(text: str) -> Requirement | None:
    """Return a requirement on an index's package, or None for any other text."""
    with contextlib.suppress(InvalidRequirement):
        parsed = Requirement(text)
        if not (parsed.url or parsed.marker):
            return parsed
    return None


def _nearest_offered(line: str, wanted: Requirement) -> Version | None:
    """Return the first listed release after the wanted one, or else the last."""
    listed = re.search(r"from versions: ([^)]*)\)", line)
    if listed is None:
        return None
    with contextlib.suppress(InvalidVersion):
        versions = map(Version, listed[1].split(", "))
        offered = sorted(version for version in versions if not version.is_prerelease)
        bounds = [Version(bound.version.removesuffix(".*")) for bound in wanted.specifier]
        if offered and bounds:
            return next((version for version in offered if version > max(bounds)), offered[-1])
    return None
