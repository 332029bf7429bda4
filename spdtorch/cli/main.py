"""The entry point: read the command line, run the command, and turn an error into one message."""

import argparse
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from spdtorch import __version__
from spdtorch.cli.commands import COMMANDS, Command
from spdtorch.runtime.errors import OptionError, SpdtorchError
from spdtorch.runtime.options import suggest

_FLAGS = ["--help", "--multirun", "--cfg", "--package", "--resolve", "--info", "--config-dir"]
_INFO = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(message)


def _overview() -> str:
    return "\n".join(
        [
            "usage: spdtorch COMMAND [PATH] [option=value ...]",
            "",
            "Recognise emotion from 3D body motion. Without a PATH, commands use synthetic walkers.",
            "",
            *(f"  {command.name:<13}{command.summary}" for command in COMMANDS.values()),
            "",
            "`spdtorch COMMAND --help` lists a command's options.",
        ]
    )


def _parse(words: list[str]) -> tuple[Command, argparse.Namespace]:
    name = " ".join(words[:2]) if " ".join(words[:2]) in COMMANDS else words[0]
    if name not in COMMANDS:
        raise OptionError(f"unknown command {name!r}{suggest(name, list(COMMANDS))}: see `spdtorch --help`")
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("words", nargs="*")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"])
    parser.add_argument("-p", "--package")
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("-i", "--info", nargs="?", const="all", choices=_INFO)
    parser.add_argument("-cd", "--config-dir")
    arguments, unknown = parser.parse_known_intermixed_args(words[len(name.split()) :])
    if unknown:
        raise OptionError(
            f"unknown flag {unknown[0]}{suggest(unknown[0], _FLAGS)}: options are written option=value, "
            f"without dashes; see `spdtorch {name} --help`"
        )
    if (arguments.resolve or arguments.package) and not (arguments.cfg or arguments.help):
        raise OptionError("--resolve and --package change what --cfg prints: add --cfg job")
    return COMMANDS[name], arguments


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``spdtorch`` and return its exit status: 0, 1 if the work failed, or 2 for a wrong command line."""
    words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    # Idle OpenMP threads spin by default, which cripples runs that share a machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file name may not fit the terminal's encoding
    try:
        if words[0] in ("-h", "--help", "--version"):
            print(f"spdtorch {__version__}" if words[0] == "--version" else _overview())
        else:
            command, arguments = _parse(words)
            from spdtorch.cli.launch import launch

            launch(command, arguments)
        print(end="", flush=True)  # output that cannot be written is a failure too
    except BrokenPipeError:
        return 141
    except (SpdtorchError, OSError, MemoryError) as error:
        print(f"spdtorch: error: {str(error) or 'out of memory: lower runtime.memory_gb'}", file=sys.stderr)
        return 2 if isinstance(error, OptionError) else 1
    except KeyboardInterrupt:
        print("spdtorch: interrupted", file=sys.stderr)
        return 130
    return 0


def console() -> NoReturn:
    """Run ``main`` as the whole process."""
    # By default these signals end the process at once. Exiting instead removes its temporary files.
    for name in ("SIGTERM", "SIGHUP"):
        if (stop := getattr(signal, name, None)) and signal.getsignal(stop) == signal.SIG_DFL:
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    # The imports make a million objects that live to the end. Searching them for cycles takes a second.
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    try:
        print(end="", flush=True)
    except OSError:  # main has failed already; Python would try again at exit, and print a second error
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)
