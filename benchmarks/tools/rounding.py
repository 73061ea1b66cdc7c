"""Rounds figures for the docs. Times vary too much between runs to deserve a third digit."""

import re

_NUMBER = r"(?<![\d.,×])(\d[\d,]*(?:\.\d+)?)"


def two_figures(value):
    value = float(f"{value:.2g}")
    return f"{value:,.0f}" if value >= 10 or value == 0 else f"{value:#.2g}"


def duration(seconds):
    is_long = float(f"{seconds:.2g}") >= 1
    return f"{two_figures(seconds)} s" if is_long else f"{two_figures(1000 * seconds)} ms"


def _value(match):
    return float(match[1].replace(",", ""))


_RULES = {
    r"; [\d,.]+ calls a second": "",  # the time beside it says the same
    _NUMBER + r" ms\b": lambda match: duration(_value(match) / 1000),
    r"(?<![\d.,])(\d+\.\d+) s\b": lambda match: duration(_value(match)),
    _NUMBER + r"(?=×(?!\d)| GB\b)": lambda match: two_figures(_value(match)),
    _NUMBER + r"(?=(?: against \S+)? \w+ a second)": lambda match: two_figures(_value(match)),
    r"(\d+\.\d\d)(?= dB)": lambda match: f"{_value(match):.1f}",
}


def rounded_notes(notes):
    """A benchmark's notes as one cell of a table. Scores of quality keep their digits."""
    text = "; ".join(map(str.strip, notes))
    for pattern, replacement in _RULES.items():
        text = re.sub(pattern, replacement, text)
    return text
