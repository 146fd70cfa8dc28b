"""The `hrqlbayes` command. Nothing heavy is imported until a subcommand needs it."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hrqlbayes._version import __version__
from hrqlbayes.errors import ConvergenceWarning, HrqlError, StorageError

BUNDLED = Path(__file__).with_name("analyses")
MISTAKE, NOT_CONVERGED, INTERRUPTED = 1, 3, 130


def _run(arguments: argparse.Namespace) -> int:
    from hrqlbayes.reporting.analysis import read_analysis
    from hrqlbayes.reporting.run import run

    out = arguments.out or arguments.file.with_name(f"{arguments.file.stem}-results")
    problems = run(read_analysis(arguments.file), out)
    for problem in problems:
        print(problem, file=sys.stderr)
    return NOT_CONVERGED if problems else 0


def _check(arguments: argparse.Namespace) -> int:
    from hrqlbayes.reporting.analysis import read_analysis
    from hrqlbayes.reporting.run import say

    analysis = read_analysis(arguments.file, need_models=False)
    say(repr(analysis.study))
    for name, plan in analysis.models.items():
        say(f"{name}: {plan.description}")
    say("The file and its data are in order. Nothing was fitted.")
    return 0


def _init(arguments: argparse.Namespace) -> int:
    try:
        with arguments.file.open("xb") as file:
            file.write((BUNDLED / f"{arguments.kind}.toml").read_bytes())
    except FileExistsError:
        raise StorageError(f"{arguments.file} exists, and is left as it is. Give another name.") from None
    print(f"Wrote {arguments.file}. Name your data in it, then run: hrqlbayes check {arguments.file}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hrqlbayes",
        description="Value sets and quality of life over time, from a data file to a report.",
        epilog="Exit status: 0 done, 1 a mistake in the input, 2 in the command, 3 a fit did not converge.",
    )
    parser.add_argument("--version", action="version", version=f"hrqlbayes {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def command(name: str, action: Any, text: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
        own.set_defaults(action=action)
        return own

    demo = command("demo", _run, "run the recommended model and the SF-6D paper's six on simulated data")
    demo.add_argument(
        "--out", type=Path, default="hrqlbayes-demo", metavar="DIR", help="default: %(default)s"
    )
    demo.set_defaults(file=BUNDLED / "demo.toml")
    init = command("init", _init, "write a commented analysis file to start from")
    check = command("check", _check, "check an analysis file, its data and its models, without fitting")
    run = command("run", _run, "do an analysis into a folder of fits, tables, figures and a report")
    for own in (init, check, run):
        own.add_argument("file", type=Path, nargs="?", default="analysis.toml", help="default: %(default)s")
    init.add_argument(
        "--kind",
        choices=("valuations", "scores", "choices"),
        default="valuations",
        help="default: %(default)s",
    )
    run.add_argument("--out", type=Path, metavar="DIR", help="default: NAME-results, beside NAME.toml")
    return parser


def _show_warning(message: Warning | str, *where: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A log file need not have a code for every letter of a user's words, and should
        # show each step as it happens.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            # `run` says this itself, with the model's name.
            warnings.simplefilter("ignore", ConvergenceWarning)
            return int(arguments.action(arguments))
    except KeyboardInterrupt:
        print("\nInterrupted. Finished fits are kept: the same command resumes.", file=sys.stderr)
        return INTERRUPTED
    except HrqlError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    print(f"hrqlbayes: error: {message}", file=sys.stderr)
    return MISTAKE
