"""The page of commands, from their help."""

import argparse
import enum
import inspect
import typing

import typer

from tapewatch.cli import app, run

from . import table


def page():
    yield "# Commands"
    yield "`tapewatch COMMAND --help` prints the same, and `tapewatch --version` prints the version."
    for name, command in typer.main.get_command(app).commands.items():
        yield f"## tapewatch {name}"
        yield from _argparse(run._parser()) if name == "run" else _typer(name, command)


def _argparse(parser):
    yield f"```text\n{parser.usage % {'prog': parser.prog}}\n```"
    yield parser.description
    rows = [
        (
            f"`{' '.join(filter(None, [*a.option_strings, a.metavar or _choices(a.choices)]))}`",
            a.help % vars(a),
        )
        for a in parser._actions
        if a.dest != "help" and a.help != argparse.SUPPRESS
    ]
    yield table(["Option", "Meaning"], rows)


def _typer(name, command):
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    words = [_name(p) if p.required or _name(p).startswith("[") else f"[{_name(p)}]" for p in arguments]
    yield f"```text\n{' '.join(['tapewatch', name, '[OPTIONS]', *words])}\n```"
    yield inspect.cleandoc(command.help)
    kinds = {name: p.annotation for name, p in inspect.signature(command.callback).parameters.items()}
    rows = [(f"`{_name(p, kinds[p.name])}`", p.help or "", _default(p.default)) for p in command.params]
    yield table(["Option", "Meaning", "Default"], rows)


def _name(parameter, kind=None):
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    if parameter.is_flag:
        return flags
    enums = [each for each in _types_in(kind) if isinstance(each, enum.EnumType)]
    return f"{flags} {parameter.metavar or _choices([member.value for each in enums for member in each])}"


def _choices(values):
    return f"{{{','.join(values)}}}" if values else "VALUE"


def _default(value):
    value = value.value if isinstance(value, enum.Enum) else value
    return "" if value is False or value in (None, "", (), []) else f"`{value}`"


def _types_in(annotation):
    return [annotation, *(each for part in typing.get_args(annotation) for each in _types_in(part))]
