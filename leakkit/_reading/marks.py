"""Finds where a tool's own text begins in a line. Whatever stands before that is a prefix, of any kind."""

import re
from typing import NamedTuple

from leakkit._reading import asan, sanitizer, valgrind

_MARKER = re.compile(r"==(?:[\d:.]{8,20} )?(\d{1,10})==|(?<![=\[])={9}(?![=\]>])")
_TOOLS = {"asan": asan.OPENINGS, "valgrind": [*valgrind.OPENINGS, valgrind.FAILURE], "sanitizer": sanitizer.OPENINGS}
_OPENING = re.compile("|".join(f"(?P<{tool}>{'|'.join(patterns)})" for tool, patterns in _TOOLS.items()))
_OLD_ASAN = re.compile(r" ERROR: \w+Sanitizer")
# Every opening holds one of these. Looking for them first is many times faster on a program's own output.
_HINT = re.compile(
    r"0x| leak|Sanitizer|SUMMARY|Frame:|bytes|byte\(s\)|lost|reachable| of size|hread|algrind|#\d|Leak|ninitiali|rror"
    r"|Race |hazard|Syscall|Mismatched|Invalid|overlap|Jump to|alloc|descriptor|socket|Argument '|Illegal|Memcheck"
    r"|COMPUTE-S|CUDA|backtrace|All heap|Suppressions|FATAL"
)
_REACH = 2_000  # a prefix is short; a longer line is searched at its two ends
FOREIGN = {
    r"(?:Helgrind|drd), a thread error detector|Possible data race during|---Thread-Announcement": (
        "this is output of Valgrind's thread checker (helgrind or drd). For leaks, run with --tool=memcheck"
    ),
    r"(?:Massif|DHAT|Callgrind|Cachegrind|Lackey|Nulgrind), (?:an?|the) |^time_unit: |^# callgrind format": (
        "this is output of a Valgrind profiler (massif, callgrind or the like). For leaks, run with --tool=memcheck"
    ),
    r"(?:WARNING|ERROR|FATAL): ThreadSanitizer": (
        "this is ThreadSanitizer output, which leakkit does not read. For leaks, build with -fsanitize=address"
    ),
    r"(?:WARNING|ERROR): (?:Memory|HWAddress)Sanitizer": (
        "this is output of MemorySanitizer or HWASan. For leaks, build with -fsanitize=address"
    ),
    r"ERROR: UndefinedBehaviorSanitizer|:\d{1,9}: runtime error: ": (
        'it holds reports of UBSan, which leakkit does not read. Search it for "runtime error"'
    ),
}


class Mark(NamedTuple):
    tool: str
    prefix: str
    marker: str  # ==PID== or =========, or empty
    pid: int | None
    body: str


def find(line: str) -> Mark | None:
    if "\r" in line:  # what a terminal shows after a progress bar
        line = line.rstrip("\r").rpartition("\r")[2]
    if "==" in line and (match := _MARKER.search(line)):
        prefix, body = line[: match.start()][:_REACH], line[match.end() :]
        if match[1] is None:
            return Mark("sanitizer", prefix, match[0], None, body.removeprefix(" "))
        if body[:1] in ("", " ", "\t") and not _OLD_ASAN.match(body):
            return Mark("valgrind", prefix, match[0], int(match[1]), body[1:])
        return Mark("asan", prefix, "", int(match[1]), body)
    for start in (0, len(line) - _REACH) if len(line) > 2 * _REACH else (0,):
        end = start + 2 * _REACH
        if _HINT.search(line, start, end) and (match := _OPENING.search(line, start, end)):
            return Mark(str(match.lastgroup), line[: match.start()][:_REACH], "", None, line[match.start() :])
    return None


def may_hold_marks(text: str) -> bool:
    """A quick look at a large chunk. No record is without one of these."""
    return any(
        word[0] in text and word in text
        for word in ("==", "0x", "#0", "#1", "byte", "SUMMARY", "Frame:", "algrind", "runtime error")
    )


def foreign(text: str) -> str | None:
    """What to tell the user, when the text comes from a tool that leakkit does not read."""
    return next((advice for pattern, advice in FOREIGN.items() if re.search(pattern, text, re.MULTILINE)), None)
