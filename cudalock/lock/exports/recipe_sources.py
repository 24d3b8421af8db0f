"""The commands that copy a source folder into an image, without secrets and what git ignores.

They decide at the time of the build, so a rule that was added after the export counts. The rules
of the export's time are written into them too, since a build may see neither .git nor .gitignore.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from cudalock.lock.exports.ignore_rules import (
    inner_rules,
    is_unignored,
    outer_rules,
    tracked_despite_rules,
)
from cudalock.lock.exports.recipe_steps import Copy, writing
from cudalock.lock.model import ENVIRONMENTS

_PRODUCTS = (ENVIRONMENTS, ".git", ".venv", "__pycache__", "*.egg-info")
_SECRETS = (
    ".env",
    ".env.*",
    "*.env",
    ".envrc",
    ".secrets",
    "secrets.toml",
    ".netrc",
    "_netrc",
    ".pypirc",
    ".npmrc",
    ".git-credentials",
    ".huggingface",
    "kaggle.json",
    ".aws",
    ".azure",
    ".kube",
    ".gnupg",
    ".ssh",
    "id_rsa",
    "id_ecdsa",
    "id_ed25519",
)
NEVER_COPIED = (*_PRODUCTS, *_SECRETS)
"""Names that stay out of an image at any depth, even if git tracks them."""


def copying_folder(step: Copy, recipe_dir: Path, root: str) -> Iterator[str]:
    """Yield the commands, which run in the recipe's folder and need git and GNU's tools.

    `root` is the shell's text for the folder that stands for the image's `/`.
    """
    # The lock asks for this folder, so a rule that ignores all of it does not count.
    if is_unignored(recipe_dir, step.source):
        top, source = ".", step.source
    else:
        top, source = step.source, "."
    top_dir = (recipe_dir / top).resolve()
    rules = outer_rules(top_dir, top_dir / source)
    if top != ".":
        rules = [rule for rule in rules if rule.strip("/*")]
    rules += inner_rules(top_dir, top_dir / source, NEVER_COPIED)
    tracked = [f"./{name}" for name in tracked_despite_rules(top_dir, source)]

    work, place = f"{root}/cudalock-copy", f"{root}{step.place}"
    yield f"git init -q --template= {work} && mkdir -p {work}/.git/info {place}"
    yield from writing(list(filter(str.isprintable, rules)), f"{work}/.git/info/exclude")
    yield from writing(list(filter(str.isprintable, tracked)), f"{work}/tracked")

    start = "." if source == "." else f"./{source}"
    depth = 1 + len(PurePosixPath(source).parts)
    names = " -o ".join(f"-name {shlex.quote(name)}" for name in NEVER_COPIED)
    git = f"git --git-dir={work}/.git --work-tree=. -c core.excludesFile=/dev/null"
    commands = [
        f"(cd {shlex.quote(f'./{top}')}",
        "export LC_ALL=C",
        f"touch {work}/tracked",
        f"find {shlex.quote(start)} -mindepth 1 \\( {names} \\) -prune -o -print0 > {work}/all",
        # git and grep return 1 where nothing matches.
        f"{{ {git} check-ignore --no-index --stdin -z < {work}/all > {work}/ignored "
        "|| [ $? = 1 ]; }",
        f"sort -z {work}/all {work}/ignored | uniq -zu > {work}/wanted",
        f"{{ grep -azxFf {work}/tracked {work}/ignored >> {work}/wanted || [ $? = 1 ]; }}",
        f"tar --null --no-recursion -T {work}/wanted -cf {work}/files.tar",
        f"tar -C {place} --no-same-owner --strip-components={depth} -xf {work}/files.tar)",
        f"rm -rf {work}",
    ]
    # `sh -e` goes on after a failure in the middle of such a list.
    yield " && \\\n    ".join(commands) + " || exit 1"
