"""Writes api.md from the public names' docstrings."""

import dataclasses
import inspect
import textwrap
from pathlib import Path

import smalti

PAGE = Path(__file__).with_name("api.md")
HEAD = """# API reference

`python docs/reference.py` writes this page from the docstrings. `help()` shows the same."""


def call(name, function):
    signature, bare = inspect.signature(function), inspect.Parameter.empty
    parameters = [
        p.replace(annotation=bare) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"{name}{signature.replace(parameters=parameters, return_annotation=bare)}"


def described(line, thing):
    text = inspect.getdoc(thing) or ""
    line = textwrap.fill(line, 100, subsequent_indent="        ")
    return line + "\n" + textwrap.indent(text, "    ") if text else line


def entry(name, thing):
    if not inspect.isclass(thing):
        return [described(call(name, thing), thing)]
    has_fields = dataclasses.is_dataclass(thing) or issubclass(thing, tuple)
    is_built = not inspect.isabstract(thing) and (has_fields or "__init__" in vars(thing))
    parts = [described(call(name, thing) if is_built else name, thing)]
    for key, member in vars(thing).items():
        if not key.startswith("_") and inspect.isfunction(member):
            parts.append(described(call(f"{name}.{key}", member), member))
        elif not key.startswith("_") and isinstance(member, property):
            parts.append(described(f"{name}.{key}", member))
    return parts


def page():
    blocks = [HEAD]
    for module in (smalti, smalti.coseg, smalti.metrics, smalti.nerf):
        blocks.append(f"## `{module.__name__}`")
        for name in sorted(module.__all__, key=str.lower):
            if not inspect.ismodule(thing := getattr(module, name)):
                body = "\n\n".join(entry(name, thing))
                blocks.append(f"### `{name}`\n\n```text\n{body}\n```")
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
