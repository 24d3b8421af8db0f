"""Showing what a command is doing, once it has taken long enough for somebody to wonder."""

from __future__ import annotations

import contextlib
import itertools
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from functools import cache, partial

import click

from cudalock.core.redaction import redact

_SPINNER_AFTER = 0.5
_FIRST_LINE_AFTER = 2
_LINE_EVERY = 5

_terminal = threading.Lock()
"""Held by whoever writes to the terminal's last line: the spinner, or a question."""


@contextlib.contextmanager
def progress(doing: str, *, patience: int = 1) -> Iterator[Callable[[str], None]]:
    """Yield a function that takes the present step. A terminal gets a spinner, and a log lines.

    `patience` multiplies the pauses between lines.
    """
    done = threading.Event()
    step = ""

    def report(new_step: str) -> None:
        nonlocal step
        step = new_step

    def text() -> str:
        return redact(": ".join(filter(None, [doing, step])))

    show = _spin if sys.stderr.isatty() else partial(_write_lines, patience=patience)
    thread = threading.Thread(target=show, args=(text, done), daemon=True)
    thread.start()
    try:
        yield report
    finally:
        done.set()
        thread.join()


@cache
def confirm(question: str) -> bool:
    """Ask a question once, where a person can answer it. Elsewhere the answer is no."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    with _terminal:
        _draw("")
        return click.confirm(_printable(redact(question)), err=True)


def _spin(text: Callable[[], str], done: threading.Event) -> None:
    if done.wait(_SPINNER_AFTER):
        return
    for frame in itertools.cycle("-\\|/"):
        with _terminal:
            _draw(f"{frame} {_printable(text())}")
        if done.wait(0.1):
            break
    with _terminal:
        _draw("")


def _draw(line: str) -> None:
    """Write over the terminal's last line, and go back to its start."""
    width = shutil.get_terminal_size().columns - 1
    print(f"\r{line[:width]:<{width}}\r", end="", file=sys.stderr, flush=True)


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def _write_lines(text: Callable[[], str], done: threading.Event, patience: int) -> None:
    pause = _FIRST_LINE_AFTER
    while not done.wait(pause * patience):
        if line := text():
            print(f"{line} ...", file=sys.stderr, flush=True)
        pause = _LINE_EVERY
