"""Print the names that a program can use, for whichever checkout is on the path. Give it the modules."""

import importlib
import inspect
import sys

from typer.main import get_command

from mrcnic.cli import app


def of_command(words, command):
    yield words
    yield from (f"{words} {flag}" for each in command.params for flag in each.opts if flag.startswith("--"))
    for name, inner in getattr(command, "commands", {}).items():
        yield from of_command(f"{words} {name}", inner)


def of_thing(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield from (f"{name} {parameter}" for parameter in inspect.signature(thing).parameters)
    elif inspect.isclass(thing):
        for base in (base for base in thing.__mro__ if base.__module__.startswith("mrcnic")):
            yield from (f"{name} {field}" for field in inspect.get_annotations(base))
            yield from (f"{name} {field}" for field in getattr(base, "_fields", ()))
            for member, value in vars(base).items():
                if member == "__init__" or not member.startswith("_"):
                    yield from of_thing(name if member == "__init__" else f"{name} {member}", value)


print(*of_command("mrcnic", get_command(app)), sep="\n")
for module in map(importlib.import_module, sys.argv[1:]):
    for name, thing in inspect.getmembers(module, lambda each: not inspect.ismodule(each)):
        print(*of_thing(f"{module.__name__} {name}", thing), sep="\n")
