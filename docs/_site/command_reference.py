"""Appends each command's arguments and options to command-line.md, from the commands' own help."""

import typer.main

from smalti.cli.main import app as commands


def _row(parameter, context):
    name, text = (cell.replace("|", r"\|") for cell in parameter.get_help_record(context))
    return f"| `{name}` | {text} |"


def _sections(name, command):
    if subcommands := getattr(command, "commands", None):
        for word, subcommand in subcommands.items():
            yield from _sections(f"{name} {word}", subcommand)
        return
    yield f"## {name}\n\n{command.help}"
    if command.params:
        context = typer.Context(command)
        yield f"```text\n{name} {' '.join(command.collect_usage_pieces(context))}\n```"
        rows = [_row(parameter, context) for parameter in command.params]
        yield "\n".join(["| Argument or option | Meaning |", "|---|---|", *rows])


def _append_commands(app, docname, source):
    if docname == "command-line":
        source[0] = "\n\n".join([source[0], *_sections("smalti", typer.main.get_command(commands))])


def setup(app):
    app.connect("source-read", _append_commands)
