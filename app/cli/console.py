"""Lines for the terminal. File names pass through as text, never as markup or control codes."""

from rich.console import Console

output = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
errors = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(text: str) -> None:
    output.print(_printable(text))


def complain(text: object) -> None:
    errors.print(_printable(f"smalti: {text}"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
