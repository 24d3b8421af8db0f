"""Errors that come from one package using what another's release does not have."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from cudalock.cuda.building import ADD_NVCC, recipe_of
from cudalock.diagnosis.imports import failed_use
from cudalock.imports import table
from cudalock.imports.uses import Use
from cudalock.logs.fixes import for_this_torch, pip_install
from cudalock.logs.guesses import Error, Frame, Guess, MissingName, PythonsOf, guess, package_of

_CODE = "version-skew"
_OF_ITS_TIME = "`cudalock init` in the project locks releases of its own time"
_MODEL_CLASS = re.compile(r"\w+(For[A-Z]\w+|Model|Tokenizer(Fast)?)")
_COMPILED = re.compile(r"(^|\.)_(C|ext)\w*$|_(cuda|cpp|C)$")


def missing_name(error: Error) -> Iterator[Guess]:
    use = failed_use(error.line) or _from_source_line(error)
    if use is None:
        return
    top = Frame(use.module).top or use.top
    importer = _importer(error, top)
    clause = f"{importer or 'the program'} uses {use.dotted}"
    if removal := table.removal_of(use.dotted):
        yield _of_removal(clause, removal, importer)
    elif table.is_standard(use.top):
        if importer and use.names:
            message = f"{clause}, which this Python does not have"
            yield guess(2, _CODE, message, pip_install(importer, flags="--upgrade"), _OF_ITS_TIME)
    elif _COMPILED.search(use.dotted) and (importer or "." in use.dotted or not use.names):
        package = package_of(top) if "." in use.dotted else importer
        message = (
            f"{use.dotted} is compiled code, and was not built when {package or 'it'} was installed"
        )
        is_a_clone = bool(error.frames) and error.frames[-1].module is None
        in_place = "in its folder, with an nvcc at hand: pip install --no-build-isolation -e ."
        yield guess(
            2, "cpu-build", message, in_place if is_a_clone else for_this_torch(error, package)
        )
    elif use.dotted == top:
        yield from _of_missing_package(clause, use, importer)
    else:
        yield _of_other_release(error, clause, use, package_of(top), importer)


def stated_removal(error: Error) -> Iterator[Guess]:
    """Judge an error that itself says which release removed something."""
    name, since = error.values["package"].lower(), error.values["since"]
    package = error.package if name == "version" else next(iter(table.providers(name)), None)
    if package:
        message = f"{_importer(error, name) or 'the program'} uses what {package} {since} removed"
        yield guess(3, _CODE, message, pip_install(f"{package}<{since}"), _OF_ITS_TIME)


def changed_call(error: Error) -> Iterator[Guess]:
    """Judge a call with an argument that its function does not take."""
    function, argument = error.values["function"], error.values["argument"]
    owner = function.partition(".")[0]
    if _is_in_model_code(error, owner):
        yield _of_model_code(error, f"{function}() has no argument {argument}")
        return
    imported = re.findall(rf"from (\w+)[\w.]* import [^\n]*\b{re.escape(owner)}\b", error.context)
    caller = error.frames[-1].top if error.frames else None
    names = [package_of(each) for each in dict.fromkeys([caller, *imported[-1:]]) if each]
    if not names and ("." in function or not error.frames):
        message = f"{function}() has no argument {argument} in the installed release of its package"
        yield guess(1, _CODE, message, "pip install -r requirements.txt", _OF_ITS_TIME)
    elif names:
        message = f"{function}() has no argument {argument} in this release; {' and '.join(names)}"
        message += " may be too new or too old for the code on the other side of the call"
        yield guess(1, _CODE, message, pip_install(*names, flags="--upgrade"), _OF_ITS_TIME)


def changed_signature(error: Error) -> Iterator[Guess]:
    """Judge a call with too many or too few arguments, where installed code made it."""
    function = error.values["function"]
    if _is_in_model_code(error, function.partition(".")[0]):
        yield _of_model_code(error, f"{function}() takes other arguments")
    elif error.frames and (top := error.frames[-1].top) not in (None, "torch"):
        package = package_of(top or "")
        message = f"{package} calls {function}() as another release of that function took it"
        yield guess(1, _CODE, message, pip_install(package, flags="--upgrade"), _OF_ITS_TIME)


def changed_class(error: Error) -> Iterator[Guess]:
    """Judge an attribute that an object lacks, where installed code asked for it."""
    kind, name = error.values["kind"], error.values["name"]
    # torch's modules raise the error for whatever class derives from them.
    users = [each.top for each in error.frames if each.top != "torch"]
    if kind != "NoneType" and _is_in_model_code(error, kind):
        yield _of_model_code(error, f"{kind} has no {name}")
    elif users and users[-1] and kind[0].isupper() and kind != "NoneType":
        package = package_of(users[-1])
        message = (
            f"{package} uses {kind}.{name}, which the package with that class may have dropped"
        )
        yield guess(1, _CODE, message, pip_install(package, flags="--upgrade"), _OF_ITS_TIME)


def _is_in_model_code(error: Error, kind: str) -> bool:
    """Tell whether the error is in code that came with a model, which transformers loads."""
    is_bare = not error.frames and _MODEL_CLASS.fullmatch(kind)
    return bool(is_bare) or "transformers_modules" in error.context


def _of_model_code(error: Error, symptom: str) -> Guess:
    message = f"{symptom}: the model's own code is written for another release of transformers"
    read = "import json; print(json.load(open('config.json'))['transformers_version'])"
    fixes = [f'in the model\'s folder: pip install transformers==$(python -c "{read}")']
    if series := re.match(r"\d+\.\d+", error.versions.get("transformers", "")):
        fixes.append(f"or step back: {pip_install(f'transformers<{series[0]}')}")
    return guess(1, _CODE, message, *fixes)


def _from_source_line(error: Error) -> Use | None:
    """Return the failed import that a traceback's source line shows.

    Before Python 3.7 the message has only the name, and the traceback has the statement.
    """
    name = error.values.get("name", "")
    modules = re.findall(rf"from (\w[\w.]*) import [^\n]*\b{name}\b", error.context)
    return Use(0, modules[-1], (name,)) if name and modules else None


def _importer(error: Error, provider: str) -> str | None:
    """Return the package of the last frame outside the provider. None for the user's code."""
    outside = [each for each in error.frames if each.top != provider]
    top = outside[-1].top if outside else None
    return package_of(top) if top else None


def _of_removal(clause: str, removal: table.Removal, importer: str | None) -> Guess:
    provider = removal.packages[0]
    fixes = [pip_install(f"{provider}<{removal.since}")]
    if provider == table.PYTHON:
        provider, backport = "Python", table.providers(removal.name)[:1]
        fixes = [pip_install(*backport)] if backport else []
        if removal.since != "3.0":
            fixes.append(f'use an older Python: cudalock init --python "<{removal.since}"')
    if importer:
        fixes.append(f"or move on: {pip_install(importer, flags='--upgrade')}")
    if removal.replacement:
        fixes.append(f"or, in that code, use {removal.replacement}")
    return guess(3, _CODE, f"{clause}, which {provider} {removal.since} removed", *fixes)


def _of_missing_package(clause: str, use: Use, importer: str | None) -> Iterator[Guess]:
    message = f"{clause}, which is not installed in this Python"
    if home := table.published_elsewhere(use.top):
        yield guess(2, _CODE, message, f"install it from its makers' repository, {home}")
    elif known := table.providers(use.dotted):
        yield guess(2, _CODE, message, pip_install(known[0]))
    elif importer:
        yield guess(1, _CODE, message, f"see which package {importer} documents for {use.top}")


def _of_other_release(
    error: Error, clause: str, use: Use, provider: str, importer: str | None
) -> Guess:
    version = error.versions.get(provider)
    message = f"{clause}, which {f'{provider} {version}' if version else f'this {provider}'} lacks"
    fixes = [pip_install(importer, provider, flags="--upgrade")] if importer else []
    is_installed = bool(table.providers(use.module)) or "-packages" in error.line
    # In the user's own code it may be a typing error, or the module may be their own.
    if importer:
        weight = 3
    elif is_installed and use.kind != "attribute":
        weight = 2
    elif use.names and use.kind != "attribute" and not error.frames and "(/" not in error.line:
        weight = 1  # nothing shows the module to be the user's own
    else:
        is_an_application = error.context.count('File "') > 1 and "Did you mean" not in error.rest
        weight = 1 if is_installed and is_an_application else 0
    if not importer and is_installed:
        fixes = [f"if the code is the newer of the two: {pip_install(provider, flags='--upgrade')}"]
    found = guess(weight, _CODE, message, *fixes, _OF_ITS_TIME)
    if not (importer or is_installed):
        return found
    return found._replace(question=MissingName(use, provider, importer, version))


_SOLVE = "or run `cudalock solve --relax` on the file: it finds the smallest change that works"


def no_release(error: Error) -> Iterator[Guess]:
    """Judge a requirement for which pip finds no file. It lists the releases that it does find."""
    wanted = _requirement(error.values["wanted"])
    if wanted is None:
        return
    message = f"pip finds no file of {wanted.name}{wanted.specifier} for this Python and system"
    fixes = [_SOLVE.removeprefix("or ")]
    if nearest := _nearest_offered(error.rest, wanted):
        fixes = [f"the nearest that it finds: {pip_install(f'{wanted.name}=={nearest}')}", _SOLVE]
    found = guess(3, "unresolvable-spec", message, *fixes)
    yield found._replace(question=PythonsOf(wanted.name, str(wanted.specifier)))


def failed_build(error: Error) -> Iterator[Guess]:
    """Judge a source build of which the log tells only that it failed."""
    if error.culprit:  # the caller knows that much
        return
    name = canonicalize_name(error.values["package"])
    if recipe_of(name):
        message = f"{name} compiles CUDA code against the installed torch, and that failed"
        fix = f"with torch and its CUDA's nvcc: {pip_install(name, flags='--no-build-isolation')}"
        yield guess(1, "build-failed", message, fix, f"or {ADD_NVCC}")
        return
    spellings = re.escape(name).replace(r"\-", "[-_.]")
    version = re.search(rf"(?i)\b{spellings}(?:-|==)(\d[\w.]*?)(?:\.tar|\.zip|`)", error.context)
    message = f"no wheel of {name} was found for this Python, and its build from source failed"
    fix = f"for a release with a wheel: {pip_install(name, flags='--prefer-binary')}"
    question = PythonsOf(name, f"=={version[1]}") if version else None
    yield guess(1, "build-failed", message, fix)._replace(question=question)


def own_advice(error: Error) -> Iterator[Guess]:
    """Pass on the package that an error asks for. Nothing else of its command is taken."""
    words = error.values["words"].split()
    first = next((word for word in words if word not in ("-U", "--upgrade")), "")
    if wanted := _requirement(first.strip("'\"").rstrip(".,'\"")):
        message = f"{error.who} asks for {wanted}, which is missing or too old"
        yield guess(2, "version-skew", message, pip_install(str(wanted), flags="--upgrade"))


def _requirement(text: str) -> Requirement | None:
    with contextlib.suppress(InvalidRequirement):
        parsed = Requirement(text)
        return None if parsed.url or parsed.marker else parsed
    return None


def _nearest_offered(line: str, wanted: Requirement) -> Version | None:
    """Return the first listed release after the wanted one, or else the last."""
    listed = re.search(r"from versions: ([^)]*)\)", line)
    with contextlib.suppress(InvalidVersion):
        offered = sorted(map(Version, listed[1].split(", "))) if listed else []
        offered = [each for each in offered if not each.is_prerelease]
        bounds = [Version(each.version.removesuffix(".*")) for each in wanted.specifier]
        if offered and bounds:
            return next((each for each in offered if each > max(bounds)), offered[-1])
    return None
