"""What `doctor` and `explain` share: the options that name an environment and its machine."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from cudalock.cli.options import PATH
from cudalock.cli.requesting import flags_of, request_options
from cudalock.core.findings import bad_input
from cudalock.doctor.environment import find_environment
from cudalock.doctor.examination import Examination, examine
from cudalock.host.probe import probe_host
from cudalock.solve.targets import choose_target


def environment_options(function: Callable[..., int]) -> Callable[..., int]:
    """Give a command --prefix, and the options that name a machine."""
    function = request_options(function, only=("--gpu", "--driver", "--host"))
    help_text = "The environment's folder, or its Python."
    return click.option("--prefix", type=PATH, metavar="DIR", help=help_text)(function)


def examination_of(given: dict[str, Any], file: Path | None = None) -> Examination:
    """Audit the environment that the options name, for this machine or the one that they name."""
    flags = flags_of(given)
    environment = find_environment(given["prefix"], dict(os.environ))
    host = probe_host()
    here = host.as_target(environment.version)
    if flags.gpus is None and not flags.hosts:
        if not flags.driver:
            return examine(environment, here, host, file)
        if not host.gpus:
            raise bad_input("--driver needs --gpu on a machine with no GPU")
    named = choose_target(flags, None, environment.version, "cudalock doctor").target
    return examine(environment, replace(here, gpus=named.gpus, driver=named.driver), None, file)
