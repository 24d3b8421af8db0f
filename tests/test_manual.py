"""The manual says what the product does."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from cudalock.cli.group import cudalock
from support.wheels import make_wheel
from tools.manual import pages

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]


def shell_lines(page):
    blocks = re.findall(r"(?s)```sh\n(.*?)```", page.read_text())
    return [line for block in blocks for line in block.splitlines()]


def follow_the_tutorial(machine, lines):
    env = machine.env | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath])}
    for line in lines:
        done = subprocess.run(
            ["bash", "-c", line], cwd=machine.folder, env=env, capture_output=True, text=True
        )
        assert done.returncode == int(line.endswith("# exits 1")), (line, done.stdout, done.stderr)


def test_the_tutorial_runs_on_miniature_packages(machine, server, universe):
    shutil.copytree(universe, server.folder, dirs_exist_ok=True)
    make_wheel(server.folder, "einops", "0.8.0")
    machine.env["PIP_INDEX_URL"] = server.url
    lines = shell_lines(ROOT / "docs/tutorial.md")
    # The miniature torch cannot compute.
    follow_the_tutorial(machine, [line for line in lines if " verify" not in line])
    assert (machine.folder / "cudalock.lock").read_text().count("[[target]]") == 2


@pytest.mark.large
def test_the_whole_tutorial_runs_on_real_packages(machine):
    follow_the_tutorial(machine, shell_lines(ROOT / "docs/tutorial.md"))
    assert (machine.folder / ".cudalock/default/bin/python").exists()


def test_the_pages_of_the_commands_are_those_that_the_code_gives():
    written = {path.name: path.read_text() for path in ROOT.glob("docs/reference/commands/*")}
    assert written == pages(), "run: python -m tools.manual docs/reference/commands"


def test_every_command_in_the_manual_has_the_options_that_it_is_shown_with():
    lines = [line for page in PAGES for line in shell_lines(page)]
    shown = [m[1] for line in lines for m in re.finditer(r"(?:^|\| |&& )cudalock ([^&|<]+)", line)]
    assert len(shown) > 50
    for text in shown:
        name, *arguments = shlex.split(text, comments=True)
        command = cudalock.get_command(click.Context(cudalock), name)
        command.make_parser(click.Context(command, **command.context_settings)).parse_args(
            arguments
        )


def test_every_link_leads_to_a_page_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            linked = page.parent / path if path else page
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text()) if linked.is_file() else []
            anchors = {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}
            if not linked.exists() or (anchor and anchor not in anchors):
                broken.append((page.name, path, anchor))
    assert broken == []
