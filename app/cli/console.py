"""Lines for the terminal. File names pass through as text, never as markup or control codes."""

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

output = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
errors = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(text: str) -> None:
    output.print(printable(text))


def complain(text: object) -> None:
    errors.print(printable(f"smalti: {text}"))


def progress_bars() -> Progress:
    return Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=errors)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
