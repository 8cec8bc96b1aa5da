"""The `likelier` command. Each file in commands/ is one command, and imports what is heavy only when it runs."""

import argparse
import gc
import importlib
import io
import os
import pkgutil
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import likelier
from likelier.cli import commands
from likelier.cli.flags import Parser
from likelier.encoding import SPELL_OUT
from likelier.errors import Option, message_of, spelled, spelling

BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 2, 130, 141


def commands_by_name() -> dict[str, str]:
    """Each command's module."""
    found = pkgutil.iter_modules(commands.__path__)
    return {module.name.replace("_", "-"): f"{commands.__name__}.{module.name}" for module in found}


def _spell(parser: Parser | None, option: Option) -> str:
    """As a flag of this command, as another command, or else as Python's."""
    if parser and (flag := parser.spell(option)):
        return flag
    if option.name == "lk.compare":
        return "the comparison"
    if option.name.startswith("lk.") and (name := option.name[3:].replace("_", "-")) in commands_by_name():
        return f"likelier {name}"
    # Plain words, such as "the profile interval", suit any reader.
    return "Python's " * (option.is_advised and option.name in option.words) + option.words


def _overview(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "likelier",
        description="Fit and compare models by maximum likelihood.",
        epilog="To begin:  likelier fit murdock1961 -m retention.power -m retention.exponential",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"likelier {likelier.__version__}")
    listed = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, module in commands_by_name().items():
        listed.add_parser(name, help=importlib.import_module(module).command.__doc__.partition("\n")[0])
    parser.parse_args(arguments[:1])
    parser.print_help()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default the process's own, and give its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=SPELL_OUT)
    if arguments is not None:
        return _dispatch(arguments)
    # Searching the libraries' objects for garbage, on import and again at exit, is much of a short run.
    gc.set_threshold(200_000)
    status = _dispatch(sys.argv[1:])
    gc.freeze()
    return status


def _dispatch(arguments: Sequence[str]) -> int:
    module = commands_by_name().get(arguments[0]) if arguments else None
    parser = Parser(importlib.import_module(module).command, f"likelier {arguments[0]}") if module else None
    with spelling(partial(_spell, parser)):
        return _status(partial(parser.run, arguments[1:]) if parser else partial(_overview, arguments))


def _status(run: Callable[[], None]) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("Warning: " + message_of(message))
            try:
                run()
            finally:
                sys.stdout.flush()
    except SystemExit as end:
        return int(end.code or 0)
    except likelier.LikelierError as error:
        _complain("Error: " + message_of(error))
        return BAD_INPUT
    except MemoryError:
        _complain("Error: There is not enough memory for this. Use fewer rows, models or replicates.")
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        # Python flushes once more at exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return PIPE_CLOSED
        _complain(f"Error: {error}")
        return 1
    return 0


def _complain(message: str) -> None:
    from likelier.report.text import printable

    print(printable(spelled(message)), file=sys.stderr)
