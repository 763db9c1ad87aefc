"""What to know before trusting a run: its records against the tool's own totals, and what it did not look at."""

from collections.abc import Iterator

from leakkit._names import plural
from leakkit._reading.records import Run

MORE_FRAMES = {
    "valgrind": "--num-callers=50",
    "compute-sanitizer": "--num-callers-host 0 --backtrace-short no",
    "cuda-memcheck": "compute-sanitizer",
    "asan": "ASAN_OPTIONS=fast_unwind_on_malloc=0:malloc_context_size=50",
}
LEAK_CHECK = {
    "valgrind": "--leak-check=full",
    "compute-sanitizer": "--tool memcheck --leak-check full",
    "cuda-memcheck": "compute-sanitizer --leak-check full",
    "asan": "ASAN_OPTIONS=detect_leaks=1, once the error is mended",
}
REACHABLE = "Reachable blocks"  # how the notice begins when they are among what is hidden
_WHOLE_LOG = {
    "valgrind": "without -q, with --log-file=run.%p.log",
    "compute-sanitizer": "with --log-file run.%p.log",
    "cuda-memcheck": "with --log-file run.%p.log",
    "asan": "with ASAN_OPTIONS=log_path=run",
}
_EXEC = " If it ran another program, as scripts do, add --trace-children=yes or --child-silent-after-fork=yes."
_LOSSES = ("definitely_lost", "possibly_lost")
_PRINT_LIMIT = 100  # compute-sanitizer's default


def check(run: Run, cut_stacks: int) -> dict[str, str]:
    """Notice code -> message."""
    found = {code: message for code, message in run.said.items() if code != "reachable-hidden"}
    if "tool-failed" in found:
        found["tool-failed"] += " What follows may be only a part: mend that first, then record again."
    tail = run.tool == "valgrind" and not (run.banner or run.records or set(run.totals) - {"errors", "contexts"})
    if not run.ended or tail:
        hint = _EXEC if run.tool == "valgrind" and run.banner and not run.totals else ""
        found.setdefault(
            "truncated",
            "The log has no closing summary: it is an excerpt, or the run was cut off, so findings may be missing. "
            f"Let the program end, and record {_WHOLE_LOG[run.tool]}.{hint}",
        )
    checks = _valgrind if run.tool == "valgrind" else _asan if run.tool == "asan" else _sanitizer
    for code, message in checks(run):
        if code != "totals-differ" or "unprinted" not in found:
            found.setdefault(code, message)
    if cut_stacks:
        found["shallow-stacks"] = (
            f"In {plural(cut_stacks, 'finding')} the stack ends before your code, so the cause is not shown. "
            f"Run with {MORE_FRAMES[run.tool]}."
        )
    return found


def is_complete(run: Run, notices: dict[str, str]) -> bool:
    # compute-sanitizer says what it left out in a line after its summary, and a cut may have taken that line.
    lost_end = run.tool == "compute-sanitizer" and "totals-differ" in notices
    return run.ended and not lost_end and not {"truncated", "tool-failed"} & set(notices)


def _differ(what: str, listed: int, total: int) -> tuple[str, str]:
    return "totals-differ", (
        f"The tool's summary counts {total:,} {what}, but the records here add up to {listed:,}. "
        "Load the whole log, unedited, with one process to a file (%p in the log's name)."
    )


def _no_leak_check(run: Run, why: str) -> tuple[str, str]:
    return "no-leak-check", f"{why} Run with {LEAK_CHECK[run.tool]}."


def _valgrind(run: Run) -> Iterator[tuple[str, str]]:
    totals, listed = run.totals, run.listed
    searched = "definitely_lost" in totals
    if not listed and (run.leak_check is False or (run.ended and run.banner and not searched and not run.leak_check)):
        lost = [f"{totals[each]:,} bytes as {each.replace('_', ' ')}" for each in _LOSSES if totals.get(each)]
        why = f"Valgrind counts {' and '.join(lost)}, but lists none." if lost else "No leaks are listed."
        yield _no_leak_check(run, why)
        if run.leak_check is False and totals.get("contexts", 0) > run.records:
            yield _differ("distinct errors", run.records, totals["contexts"])
        return
    if unlisted := " ".join(_unlisted_kinds(run)):
        yield "reachable-hidden", f"{unlisted} Run with --show-leak-kinds=all."
    hidden = False
    for kind in ("definitely-lost", "indirectly-lost", "possibly-lost", "still-reachable"):
        total = totals.get(kind.replace("-", "_"), listed[kind])
        if total and kind not in listed and kind != "definitely-lost":
            hidden = hidden or kind == "possibly-lost"  # --show-leak-kinds leaves out whole kinds
        elif total != listed[kind]:
            yield _differ(f"bytes {kind.replace('-', ' ')}", listed[kind], total)
    contexts = totals.get("contexts", run.faults)
    if contexts < run.faults or (contexts > run.records and not hidden):
        yield _differ("distinct errors", run.records, contexts)


def _unlisted_kinds(run: Run) -> Iterator[str]:
    reachable = run.totals.get("still_reachable")
    if "still-reachable" not in run.listed and (reachable or (reachable is None and "reachable-hidden" in run.said)):
        amount = f" ({reachable:,} bytes)" if reachable else ""
        yield f"{REACHABLE}{amount} are not listed, and a forgotten plan, stream or cudaMalloc is reachable."
    if (possible := run.totals.get("possibly_lost")) and "possibly-lost" not in run.listed:
        yield f"Possibly lost blocks ({possible:,} bytes) are not listed."


def _sanitizer(run: Run) -> Iterator[tuple[str, str]]:
    totals = run.totals
    if run.tool == "cuda-memcheck" and not run.records and "tool-failed" not in run.said:
        yield "unsupported", (
            "cuda-memcheck is deprecated, and on recent GPUs it reports nothing even for a faulty program. "
            "Run compute-sanitizer instead."
        )  # fmt: skip
    if run.ended and not totals and run.records == _PRINT_LIMIT:  # XML, which has no summary to say so
        yield "unprinted", "The file holds exactly 100 records, the default limit. Run with --print-limit 0."
        return
    if totals.get("errors", run.records) != run.records:
        yield _differ("errors", run.records, totals["errors"])
    if totals.get("leaked", run.listed["leaked"]) != run.listed["leaked"]:
        yield _differ("bytes leaked", run.listed["leaked"], totals["leaked"])
    if run.ended and not run.leak_check and not run.listed["leaked"]:
        yield _no_leak_check(run, "The log shows no leak check.")


def _asan(run: Run) -> Iterator[tuple[str, str]]:
    listed = sum(run.listed.values())
    if run.totals.get("leaked", listed) != listed:
        yield _differ("bytes leaked", listed, run.totals["leaked"])
    if run.totals.get("errors", 0) > run.faults:
        yield _differ("error", run.faults, 1)
    if run.faults and not run.leak_check:
        yield _no_leak_check(run, "AddressSanitizer stopped at the error, before its leak check.")
