"""Words for messages."""


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 file" or "2 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
