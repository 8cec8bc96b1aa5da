"""The `likelier` command. Each file in commands/ is one command, and imports what is heavy only when it runs."""

import argparse
import gc
import importlib
import io
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence

import likelier
from likelier.cli import commands
from likelier.cli.options import call
from likelier.cli.wording import in_flags
from likelier.encoding import SPELL_OUT

BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 2, 130, 141


def commands_by_name() -> dict[str, str]:
    """Each command's module."""
    found = pkgutil.iter_modules(commands.__path__)
    return {module.name.replace("_", "-"): f"{commands.__name__}.{module.name}" for module in found}


def _dispatch(arguments: Sequence[str]) -> None:
    modules = commands_by_name()
    if arguments and arguments[0] in modules:
        call(importlib.import_module(modules[arguments[0]]).command, f"likelier {arguments[0]}", arguments[1:])
        return
    parser = argparse.ArgumentParser(
        "likelier",
        description="Fit and compare models by maximum likelihood.",
        epilog="To begin:  likelier fit murdock1961 -m retention.power -m retention.exponential",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"likelier {likelier.__version__}")
    listed = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, module in modules.items():
        listed.add_parser(name, help=importlib.import_module(module).command.__doc__.partition("\n")[0])
    parser.parse_args(arguments[:1])
    parser.print_help()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default the process's own, and give its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=SPELL_OUT)
    if arguments is not None:
        return _run(arguments)
    # Searching the libraries' objects for garbage, on import and again at exit, is much of a short run.
    gc.set_threshold(200_000)
    status = _run(sys.argv[1:])
    gc.freeze()
    return status


def _run(arguments: Sequence[str]) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(f"Warning: {message}")
            try:
                _dispatch(arguments)
            finally:
                sys.stdout.flush()
    except SystemExit as end:
        return int(end.code or 0)
    except likelier.LikelierError as error:
        _complain(f"Error: {error}")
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
    from likelier.report.summary import printable

    print(printable(in_flags(message)), file=sys.stderr)
