"""The command line: a few lines over the library for each command."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from leakkit import _knowledge
from leakkit._analysis.answer import Answer
from leakkit._analysis.compare import compare
from leakkit._analysis.suppressions import suppressions
from leakkit._analysis.tables import TEXT, rows_of
from leakkit._analysis.triage import triage
from leakkit._analysis.verdict import FAULTS
from leakkit._errors import LeakkitError
from leakkit._loading import assemble, read
from leakkit._logs import Logs, warnings_of
from leakkit._markup import plain
from leakkit._presentation import lab
from leakkit._presentation.exports import FORMATS, is_in_doubt, is_regression
from leakkit._reading.sources import expand
from leakkit._recording import TOOLS, record

_EXIT_CODES = """exit status:
  0  no leak or error was found
  1  a leak or an error (with --baseline: one that is new or has grown)
  2  input that leakkit cannot use
  3  the logs cannot tell: a suspect, or a run that was cut off, failed or could not be checked"""


def _counts(text: str) -> list[int]:
    if not all(word.strip().isdecimal() for word in text.split(",")):
        raise argparse.ArgumentTypeError(f"expected whole numbers such as 2,8,32, not {text!r}")
    return [int(word) for word in text.split(",")]


def _names(text: str) -> list[str]:
    return [word for word in map(str.strip, text.split(",")) if word]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="leakkit", description="Is it a leak, whose is it, and what goes in the bug report?"
    )
    parser.add_argument("--version", action="version", version=f"leakkit {version('leakkit')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    logs = argparse.ArgumentParser(add_help=False)
    logs.add_argument("logs", nargs="+", metavar="LOG", help="a log, trace, folder or archive; - for standard input")
    logs.add_argument(
        "--iterations", type=_counts, metavar="2,8,32", help="how often each log's run did its work, in order"
    )
    several: dict[str, Any] = {"action": "extend", "type": _names, "default": []}
    logs.add_argument("--released", **several, metavar="API", help="a release call that you do make, or a cause id")
    logs.add_argument("--mine", **several, metavar="NAME", help="a module or source folder that is yours")
    logs.add_argument("--wrapper", **several, metavar="FUNCTION", help="an allocator wrapper of yours")
    logs.add_argument("--rules", metavar="FILE", help="a TOML file of your own libraries, pairs and noise")

    def add(
        name: str, run: object, text: str, epilog: str, *parents: argparse.ArgumentParser
    ) -> argparse.ArgumentParser:
        description = f"{text[0].upper()}{text[1:]}."
        command = commands.add_parser(
            name,
            parents=parents,
            help=text,
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(run=run)
        return command

    command = add(
        "lab",
        _lab,
        "lay out the notebooks and start JupyterLab",
        "Other options, such as --port=9000 and --no-browser, go to JupyterLab.",
    )
    command.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path("leakkit-lab"),
        metavar="DIR",
        help="default: leakkit-lab; your edits there are kept",
    )
    command.add_argument("--no-start", action="store_true", help="only lay out the files")

    command = add("triage", _triage, "print one row per cause, worst first", _EXIT_CODES, logs)
    command.add_argument(
        "--baseline", action="append", metavar="LOG", help="an earlier log or recording to compare with"
    )
    command.add_argument("--format", choices=FORMATS, default="table")

    command = add(
        "report",
        _report,
        "write a bug report: Markdown, HTML, figures and a zip",
        "example:\n  leakkit report run.log -o report --hide acme",
        logs,
    )
    command.add_argument("-o", "--out", required=True, metavar="DIR")
    command.add_argument("--cause", **several, metavar="ID", help="report only this cause; triage prints the ids")
    command.add_argument(
        "--hide", action="append", default=[], metavar="WORD", help="a word to hide, besides user names"
    )
    command.add_argument("--pdf", action="store_true", help="write the figures as PDF too")
    command.add_argument("--overwrite", action="store_true", help="replace an earlier report there")

    command = add(
        "suppress",
        _suppress,
        "print suppression rules for the noise",
        "example:\n  leakkit suppress run.log > cuda.supp",
        logs,
    )
    command.add_argument("--cause", **several, metavar="ID", help="suppress this cause instead of the noise")
    command.add_argument("--tool", choices=("valgrind", "asan"), help="default: the one that wrote the logs")

    command = add(
        "record",
        _record,
        "run a program under a checker and keep the logs",
        "example:\n  leakkit record --iterations 2,8,32 -o runs -- ./app {n}\n  leakkit triage runs",
    )
    command.add_argument("--tool", choices=TOOLS, default="valgrind", help="default: valgrind")
    command.add_argument(
        "--iterations", type=_counts, metavar="2,8,32", help="one run for each, with {n} replaced by it"
    )
    command.add_argument("-o", "--out", metavar="DIR", help="default: a new folder under recordings/")
    command.add_argument(
        "--option", action="append", default=[], metavar="FLAG", help="for the tool, as in --option=--track-origins=yes"
    )
    command.add_argument("--timeout", type=float, default=600, metavar="SECONDS", help="for each run; default: 600")
    command.add_argument("--overwrite", action="store_true", help="replace an earlier recording there")
    command.add_argument("command", nargs="+", metavar="COMMAND", help="after --; no shell is used")
    return parser


def _load(args: argparse.Namespace, names: list[str]) -> Logs:
    sources = [sys.stdin.buffer if name == "-" else name for name in names]
    return assemble(read(expand(sources)), _knowledge.gather(args.rules, args.mine, args.wrapper))


def _warn(logs: Logs, about: str = "") -> None:
    for heading, text in warnings_of(logs):
        print(plain(f"leakkit: {about}[{heading}] {text}"), file=sys.stderr)


def _triage(args: argparse.Namespace) -> int:
    answer = Answer.of(_load(args, args.logs), args.iterations, args.released)
    failing, in_doubt = answer.causes, 0
    if args.baseline:
        before = _load(args, args.baseline)
        _warn(before, "baseline: ")
        fits = (
            args.iterations
            and len(args.iterations) == before.runs["source"].nunique()
            and before.runs["iterations"].isna().all()
        )
        changes = compare(triage(before, args.iterations if fits else None, args.released), answer.causes)
        current = changes[changes["verdict_after"].notna()].set_index("cause_id")["change"]
        unchecked = tuple(row["title"] for row in rows_of(changes) if is_in_doubt(row) and not row["verdict_after"])
        causes = answer.causes.assign(change=answer.causes["cause_id"].map(current).astype(TEXT))
        answer = replace(answer, causes=causes, unchecked=unchecked)
        failing = answer.causes.loc[[is_regression(row) for row in rows_of(answer.causes)]]
        in_doubt = sum(map(is_in_doubt, rows_of(answer.causes))) + len(unchecked)
        fixed = (changes["change"].eq("fixed") & changes["verdict"].isin(FAULTS)).sum()
        for row in rows_of(changes[changes["note"].notna() & changes["verdict"].isin(FAULTS)]):
            print(plain(f"leakkit: {row['title']}: {row['note']}"), file=sys.stderr)
        doubt = f", {in_doubt} that the logs cannot compare" if in_doubt else ""
        print(f"leakkit: against the baseline, {len(failing)} new or grown, {fixed} fixed{doubt}.", file=sys.stderr)
    if args.format == "csv":  # the one format with no place for them
        _warn(answer.logs)
    sys.stdout.write(FORMATS[args.format](answer))
    return answer.status(failing) or (3 if in_doubt else 0)


def _report(args: argparse.Namespace) -> int:
    from leakkit._presentation.report import report  # only this command needs matplotlib

    logs = _load(args, args.logs)
    _warn(logs)
    settings = {name: getattr(args, name) for name in ("iterations", "released", "hide", "pdf", "overwrite")}
    folder = report(logs, args.out, args.cause or None, **settings)
    print(f"Wrote {folder / 'report.md'} to paste, {folder / 'report.html'} to read, and {folder}.zip to attach.")
    return 0


def _suppress(args: argparse.Namespace) -> int:
    logs = _load(args, args.logs)
    _warn(logs)
    sys.stdout.write(
        suppressions(logs, args.cause or None, tool=args.tool, iterations=args.iterations, released=args.released)
    )
    return 0


def _record(args: argparse.Namespace) -> int:
    logs = record(
        args.command,
        args.tool,
        args.iterations,
        args.out,
        options=args.option,
        timeout=args.timeout,
        overwrite=args.overwrite,
    )
    _warn(logs)
    folder = Path([*logs.runs["source"], *logs.traces["source"]][0]).parent
    print(f"{Answer.of(logs).sentence}\nFor the causes, run: leakkit triage {shlex.quote(str(folder))}")
    return 0


def _lab(args: argparse.Namespace) -> int:
    for name in lab.lay_out(args.folder):
        print(f"Kept your {name}, which differs from this version's. Delete it to get a fresh one.", flush=True)
    print(
        f"The notebooks are in {args.folder / 'notebooks'}. Put your logs in {args.folder / 'data/inbox'}.", flush=True
    )
    if not args.no_start:
        lab.start(args.folder, args.extra)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args, extra = parser.parse_known_args(argv)
    if args.run is not _lab and any(word.startswith("-") and word != "-" for word in extra):
        parser.error(
            f"unrecognized arguments: {' '.join(extra)}" + " (put -- before the command)" * (args.run is _record)
        )
    args.extra = extra
    getattr(args, "command", getattr(args, "logs", [])).extend(extra)  # logs may follow an option
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = int(args.run(args))
        sys.stdout.flush()
    except LeakkitError as error:
        print(plain(f"leakkit: {error}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # piped into head
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
