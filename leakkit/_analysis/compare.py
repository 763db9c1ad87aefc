"""`compare`: what a change did to each cause."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

import pandas as pd

from leakkit._analysis.causes import LOST
from leakkit._analysis.tables import TEXT, from_rows
from leakkit._analysis.triage import NAMING, cause_rows, triage
from leakkit._analysis.verdict import ALARMS, FAULTS, VERDICTS
from leakkit._logs import Logs
from leakkit._names import bare, base_name, joined, site, size
from leakkit._reading.records import LEAK_KINDS

Row = dict[str, Any]
Notices = list[tuple[str, tuple[str, ...]]] | None  # each run's tool and notice codes
CHANGES = ("new", "grown", None, "unchanged", "shrunk", "fixed")
_COLUMNS = {
    **NAMING,
    **dict.fromkeys(("change", "verdict_before", "verdict_after"), TEXT),
    **dict.fromkeys(("bytes_before", "bytes_after", "count_before", "count_after"), "Int64"),
    **dict.fromkeys(("note", "label"), TEXT),
}
_JITTER = 0.01  # start-up moves by this much between identical runs
_MARGIN = 0.25  # a rate or a lost share is less steady than a total
_BLIND = {"truncated", "tool-failed", "unsupported", "unprinted", "totals-differ"}


def compare(before: Logs | pd.DataFrame, after: Logs | pd.DataFrame, released: Iterable[str] = ()) -> pd.DataFrame:
    """One row per cause: `new`, `grown`, `unchanged`, `shrunk` or `fixed`. Each side is logs, or a table from `triage`.

    Causes are matched by call, function and file, so an edit may move their lines. `change` is missing, and `note`
    says why, when a cause seems gone, smaller or (for an alarm) the same, but the later logs could hide some of it.
    """
    tables = [triage(side, released=released) if isinstance(side, Logs) else side for side in (before, after)]
    old, new = (cause_rows(table, "compare", "leakkit.load or leakkit.triage") for table in tables)
    pairs: list[tuple[Row | None, Row | None]] = []
    for key in (identity, _without("site_file"), _without("site_function")):
        old, new = _match(old, new, key, pairs)
    pairs += [(row, None) for row in old] + [(None, row) for row in new]
    rows = [_row(one, other, *(table.attrs.get("notices") for table in tables)) for one, other in pairs]
    rows.sort(
        key=lambda row: (
            row["verdict"] not in ALARMS,
            CHANGES.index(row["change"]),
            VERDICTS.index(row["verdict"]),
            -(row["bytes"] or 0),
        )
    )
    return from_rows(rows, _COLUMNS)


def identity(row: Row) -> tuple[Any, ...]:
    """What names a cause wherever its line has moved. A noise rule's row goes by the rule's name alone."""
    function, file = row["site_function"], row["site_file"]
    if row["rule"] or not (function or file):
        return (row["cause_id"],)
    # A fault's title says which error it is, then in which call or library's kernel, then where.
    error, *inside = re.split(" (?:in|at) ", row["title"])
    kernel = (row["kernel"] or "").rpartition("::")[2]
    return (
        "memory" if row["kind"] in LEAK_KINDS else error,
        kernel if row["library"] and kernel in inside else None,
        row["memory"],
        row["api"] or row["library"],
        function and bare(function),
        file and base_name(file),
    )


def _without(column: str) -> Callable[[Row], tuple[Any, ...]]:
    """For a function that moved to another file, or was renamed where it stands."""
    keep_line = column == "site_function"
    return lambda row: (*identity(row | {column: None}), row["site_line"] if keep_line else None)


def _match(
    old: list[Row], new: list[Row], key: Callable[[Row], Any], pairs: list[tuple[Row | None, Row | None]]
) -> tuple[list[Row], list[Row]]:
    groups: dict[Any, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, rows in enumerate((old, new)):
        for row in sorted(rows, key=lambda row: row["site_line"] or 0):
            groups[key(row)][side].append(row)
    found = [pair for olds, news in groups.values() for pair in _align(olds, news) if not _other_path(*pair)]
    pairs += found
    taken = {id(row) for pair in found for row in pair}
    return [row for row in old if id(row) not in taken], [row for row in new if id(row) not in taken]


def _other_path(old: Row, new: Row) -> bool:
    """Memory of another size, asked for by other functions, shares no more than a helper with the old."""
    callers = [set(row["callers"].split(", ")) for row in (old, new) if row["callers"]]
    each = [(row["bytes"] or 0) / (row["blocks"] or 1) for row in (old, new)]
    return len(callers) == 2 and callers[0].isdisjoint(callers[1]) and each[1] < each[0] and new["bytes"] < old["bytes"]


def _align(old: list[Row], new: list[Row]) -> list[tuple[Row, Row]]:
    """Several causes in one function: an edit keeps their order, so pair them in order, like size with like."""
    if len(old) > len(new):
        return [(b, a) for a, b in _align(new, old)]
    spare = len(new) - len(old)
    best: list[tuple[float, tuple[int, ...]]] = [(0, ())] * (spare + 1)  # by how many of `new` are skipped
    for index, row in enumerate(old):
        options = [
            (cost + _distance(row, new[index + skip]), (*path, index + skip)) for skip, (cost, path) in enumerate(best)
        ]
        best = list(accumulate(options, min))
    return [(row, new[index]) for row, index in zip(old, best[-1][1])]


def _distance(a: Row, b: Row) -> float:
    each = [math.log1p((row["bytes"] or 0) / (row["blocks"] or 1)) for row in (a, b)]
    total = [math.log1p(row["bytes"] or 0) for row in (a, b)]
    return (
        10 * abs(each[0] - each[1])
        + abs(total[0] - total[1])
        + abs((a["site_line"] or 0) - (b["site_line"] or 0)) / 1e4
    )


def _row(old: Row | None, new: Row | None, before: Notices, after: Notices) -> Row:
    row = {**(old or {}), **(new or {}), "note": None}
    for suffix, side in (("before", old), ("after", new)):
        row |= {f"{name}_{suffix}": side[name] if side else None for name in ("verdict", "bytes", "count")}
        if side is None:
            row[f"bytes_{suffix}"] = None if row["bytes"] is None else 0
            row[f"count_{suffix}"] = 0 if row["count"] or row["records"] else None
    row["change"] = "new" if old is None else "fixed" if new is None else _change(old, new, row)
    if old and (why := _unseen(old, row["change"], before, after)):
        row |= {"change": None, "note": why} | ({} if new else {"bytes_after": None, "count_after": None})
    elif old and new and row["change"] == "shrunk" and _is_fault(new) and bool(old["growth"]) != bool(new["growth"]):
        row |= {"change": None, "note": "Only one side has iteration counts, so the later run may simply be shorter."}
    elif old and row["change"] == "fixed":
        row["verdict"] = old["verdict"]
    if old and new and old["site_line"] != new["site_line"]:
        was = site(old["site_function"], old["site_file"], old["site_line"])
        row["note"] = joined(row["note"], f"Taken to be the cause that was at {was}.")
    row["label"] = "; ".join(dict.fromkeys(side["label"] for side in (old, new) if side and side["label"])) or None
    return row


def _is_fault(row: Row) -> bool:
    return row["verdict"] in FAULTS


def _exceeds(now: float | None, was: float | None) -> bool:
    return (now or 0) > (was or 0) * (1 + _MARGIN)


def _change(old: Row, new: Row, row: Row) -> str:
    at = [{count: held for count, held, _ in side["growth"]} for side in (old, new)]
    blocks = abs((new["blocks"] or 0) - (old["blocks"] or 0))
    was, now = (side["bytes"] if side["bytes"] is not None else side["count"] or 0 for side in (old, new))
    if old["records"] and new["records"]:
        # Valgrind prints one record for each path to a fault, so one more is a new path, however rarely it is taken.
        counted = old["count"] and new["count"]
        if not counted or new["records"] > old["records"]:
            was, now = old["records"], new["records"]
        if not counted:
            row["note"] = "Compared by records. To compare how often it happens, run Valgrind with -s."
    if all(at) and max(at[0]) != max(at[1]):  # the longest runs differ, so their sizes say nothing
        blocks = 0
        if shared := at[0].keys() & at[1].keys():
            was, now = row["bytes_before"], row["bytes_after"] = at[0][max(shared)], at[1][max(shared)]
        else:
            was, now = old["bytes_per_iteration"] or 0, new["bytes_per_iteration"] or 0
        row["note"] = f"Compared at {max(shared):,} iterations." if shared else "Compared by growth per iteration."
    # A small leak may sit on megabytes of set-up, so for an alarm a few blocks count too.
    alarm = old["verdict"] in ALARMS or new["verdict"] in ALARMS
    # The same bytes that were harmless before may be lost now, or the other way round.
    # A suspect that other counts have settled is no change; one that the same counts now convict is.
    settled = old["verdict"] == "suspect" and new["kind"] == old["kind"] and not (all(at) and {*at[0]} == {*at[1]})
    if _is_fault(new) and not _is_fault(old) and not settled:
        return "grown" if now > was else "new"
    if _is_fault(old) and new["verdict"] not in ALARMS and old["kind"] != new["kind"]:
        return "fixed"
    # Set-up on the same line may have shrunk by more than the leak has grown.
    if _is_fault(new) and now <= was * (1 + _JITTER):
        if all(at) and _exceeds(new["bytes_per_iteration"], old["bytes_per_iteration"]):
            row["note"] = f"It grew by {size(old['bytes_per_iteration'] or 0)} per iteration before."
            return "grown"
        if max(at[0], default=0) == max(at[1], default=0) and _exceeds(new["lost_bytes"], old["lost_bytes"]):
            row["note"] = f"Only {size(old['lost_bytes'] or 0)} of it was lost before."
            return "grown"
    if was == now or (abs(now - was) <= _JITTER * was and not (alarm and blocks >= 3)):
        return "unchanged"
    if now > was:
        return "grown"
    return "fixed" if old["verdict"] in ALARMS and new["verdict"] not in ALARMS else "shrunk"


def _unseen(old: Row, change: str, before: Notices, notices: Notices) -> str | None:
    """Why the later runs could not have shown this cause in full, where that puts `change` in doubt."""
    if change in ("new", "grown") or (change == "unchanged" and old["verdict"] not in ALARMS):
        return None
    if notices is None:
        return "The later table has lost its notices, as after a merge. Give the logs, or triage's own table."
    runs = [set(codes) for tool, codes in notices if tool == old["tool"]]
    if not runs:
        return f"No later log is from {old['tool']}, which found it."
    blind = set(_BLIND)
    if change != "unchanged":  # these hide a cause whole; only the others can cap its size
        blind |= {"shallow-stacks"}.difference(*(codes for _, codes in before or ()))
        if old["kind"] in LEAK_KINDS:
            blind |= {"no-leak-check"} if old["kind"] in LOST else {"no-leak-check", "reachable-hidden"}
    found = sorted(blind & set().union(*runs))
    return f"The later logs may not show all of it ({', '.join(found)})." if found else None
