"""Lines for the terminal. File names pass through as text, never as markup or control codes."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TextIO, cast

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID


class _OptionalStream:
    """`sys.stdout` or `sys.stderr`, whose loss ends the messages and not the job."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._stream, attribute)

    @property
    def _stream(self) -> TextIO:
        stream = getattr(sys, self._name)
        return getattr(stream, "rich_proxied_file", stream)  # a progress bar redirects both

    def write(self, text: str) -> None:
        if (stream := self._stream) is None or stream.closed:
            return
        encoding = stream.encoding or "utf-8"
        try:
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            stream.flush()
        except OSError:
            # Or Python's last flush would fail too, and set the exit status.
            with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())

    def flush(self) -> None:
        """`write` has flushed."""


def _console(name: str) -> Console:
    stream = cast(TextIO, _OptionalStream(name))
    return Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True)


output, errors = _console("stdout"), _console("stderr")


def reserve_standard_streams() -> None:
    """Point closed ones at the null device, or a result could get a library's warnings."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def reopen_standard_streams() -> None:
    """For a forked process: the progress bars' thread may have held the old ones' locks."""
    with contextlib.suppress(OSError):
        sys.stdout, sys.stderr = (
            os.fdopen(number, "w", 1, errors="backslashreplace", closefd=False) for number in (1, 2)
        )


def printable(text: str) -> str:
    """The text with its control characters escaped."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(text: str) -> None:
    """Print a line on standard output."""
    output.print(printable(text))


def say_from_any_process(text: str) -> None:
    """`say` without rich, whose lock a forked worker may have inherited in a held state."""
    _OptionalStream("stdout").write(f"{text}\n")


def complain(text: object) -> None:
    """Print an error line on standard error."""
    errors.print(printable(f"smalti: {text}"))


def progress_bars() -> Progress:
    """A progress display on standard error."""
    return Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=errors)


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Show warnings as plain messages, without a file and line."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain(message)
        yield


@contextlib.contextmanager
def stage_bars() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yield a function of a stage, its steps done and total, that shows a bar; or else a line."""
    bars = progress_bars()
    tasks: dict[str, TaskID] = {}
    with contextlib.ExitStack() as stack:

        def show(stage: str, done: int, total: int | None) -> None:
            if total is None:
                return say(f"{stage}.")
            if not tasks:
                stack.enter_context(bars)
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
                if not errors.is_terminal:  # a log shows no bar until the end
                    say(f"{stage}.")
            bars.update(tasks[stage], completed=done, total=total)

        yield show
