"""Opening a problem's conda channels."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from cudalock.core.findings import Finding
from cudalock.index.channels import Channels
from cudalock.index.condarc import default_channel
from cudalock.index.rattler.process import Rattler
from cudalock.index.sources import Network
from cudalock.request.sources import channel_names
from cudalock.solve.problem import Problem


@contextlib.contextmanager
def open_channels(problem: Problem, network: Network) -> Iterator[tuple[Channels, list[Finding]]]:
    """The channels, and a note if one had to be added for Python."""
    request, default, notes = problem.request, default_channel(), []
    with Rattler(network) as rattler:
        channels = Channels(rattler, problem.target.platform, request.options.exclude_newer)
        listed = channel_names(request, rattler.settings)
        for name in listed:
            other = "URL, for a mirror," if name == default else default
            fix = f"--channel {other} replaces the input's channels; repeat it for each one to keep"
            channels.add(name, "run once without --offline" if network.offline else fix)
        if not (channels.has_python or default in listed or rattler.settings.forbidding(default)):
            message = f"{', '.join(channels.names)} has no Python, so {default} was added"
            channels.add(default, "add a channel that has Python, with --channel")
            notes.append(Finding("input-changed", "note", message))
        yield channels, notes
