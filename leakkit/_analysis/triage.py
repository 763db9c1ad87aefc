"""`triage`: one row per cause, worst first."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from leakkit._analysis.causes import LOST, Cause, cells_of, group
from leakkit._analysis.fault_verdicts import FaultJudge, attach_consequences
from leakkit._analysis.growth import Iterations, Runs
from leakkit._analysis.memory_verdicts import MemoryJudge
from leakkit._analysis.ownership import Owners
from leakkit._analysis.stacks import Stacks
from leakkit._analysis.tables import TEXT, from_rows, require, rows_of
from leakkit._analysis.unlisted import unlisted
from leakkit._analysis.verdict import ALARMS, OWNERS, VERDICTS, Verdict
from leakkit._errors import LeakkitError
from leakkit._knowledge import Knowledge, as_tuple, matches
from leakkit._logs import Logs
from leakkit._names import api_name, bare, known

NAMING = {
    **dict.fromkeys(
        ("cause_id", "verdict", "owner", "title", "memory", "kind", "api", "site_function", "site_file"), TEXT
    ),
    "site_line": "Int64",
}
COLUMNS = {
    **NAMING,
    **dict.fromkeys(("bytes", "lost_bytes", "indirect_bytes", "blocks"), "Int64"),
    "bytes_per_iteration": "Float64",
    **dict.fromkeys(("findings", "consequences"), "int64"),
    **dict.fromkeys(("count", "records"), "Int64"),
    **dict.fromkeys(("reason", "advice", "release", "rule", "library", "kernel", "callers", "tool", "label"), TEXT),
    **dict.fromkeys(("growth", "finding_ids"), "object"),
}
_SOUND: dict[str, Callable[[Any], bool]] = {
    "verdict": VERDICTS.__contains__,
    "owner": OWNERS.__contains__,
    "title": lambda value: isinstance(value, str),
    **dict.fromkeys(("growth", "finding_ids"), lambda value: isinstance(value, list)),
    **dict.fromkeys(("bytes", "lost_bytes", "blocks", "count"), lambda value: isinstance(value, int | None)),
}
_FEW = 4
_SAMPLE = 8  # findings of one run and kind whose stacks are looked at
_CAUSE_ID = re.compile(r"[0-9a-f]{10}")


def triage(logs: Logs, iterations: Iterations = None, released: Iterable[str] = ()) -> pd.DataFrame:
    """One row per cause, worst first, with its verdict, owner, call, line, reason and advice.

    iterations: how often each run did its work, as {source: count} or one count for each source that `load` was given.
        A folder from `record` knows its counts already.
    released: release calls that you state you make, such as "cufftDestroy", or cause ids. Their memory is NVIDIA's.

    Every finding is in exactly one row. docs/api.md lists the columns.
    """
    require_logs(logs, "triage")
    runs, knowledge = Runs(logs, iterations), logs._knowledge
    causes, faulted = attach_consequences(group(cells_of(logs.findings)))
    owners = Owners(knowledge, _statements(released, knowledge), runs.tools, [])
    memory = MemoryJudge(knowledge, runs, owners, faulted)
    runs.weigh([cause for cause in causes if cause.is_memory])
    held = [part for cause in causes if cause.is_memory for part in _apart(cause, memory)]
    handles = [cause for cause in held if cause.category == "memory" and knowledge.acquired_by(cause.api)]
    owners.handles += [cause for cause in handles if memory(cause).verdict in ALARMS]
    judged = _fold([(cause, memory(cause)) for cause in held], memory)
    stacks = Stacks(logs.frames)
    judge = FaultJudge(knowledge, runs, stacks)
    judged += [(cause, judge(cause)) for cause in causes if not cause.is_memory]
    labels = dict(zip(runs.tools, map(known, logs.runs["label"].tolist())))
    rows = [_row(cause, verdict, runs, labels, stacks) for cause, verdict in judged]
    rows += unlisted(logs, runs, judged)
    table = from_rows(sorted(rows, key=_rank), COLUMNS)
    # So that a figure or a comparison made from the table alone still knows how far to trust it.
    table.attrs["notices"] = sorted({(runs.tools[run], tuple(sorted(codes))) for run, codes in runs.notices.items()})
    table.attrs["labels"] = list(dict.fromkeys(filter(None, labels.values())))
    return table


def require_logs(logs: object, function: str) -> None:
    if not isinstance(logs, Logs):
        raise LeakkitError(f"{function}() takes what leakkit.load returns, not a {type(logs).__name__}.")


def cause_rows(table: pd.DataFrame, function: str, maker: str = "leakkit.triage") -> list[dict[str, Any]]:
    """The rows of a table from `triage`. It may be filtered or sorted, but an edited value would be misread."""
    rows = rows_of(table, COLUMNS, function, maker)
    for name, fits in _SOUND.items():
        if odd := [row[name] for row in rows if not fits(row[name])]:
            raise LeakkitError(
                f"{function}() takes what {maker} returns, but this table has {odd[0]!r:.40} in the column {name}. "
                "Was it edited, or read back from a file?"
            )
    return rows


def choose(table: pd.DataFrame, causes: pd.DataFrame | Iterable[str]) -> pd.DataFrame:
    """The rows that the user picked, given as rows or as cause ids."""
    if isinstance(causes, pd.Series) and "cause_id" in causes.index:  # one row
        causes = causes.to_frame().T
    if isinstance(causes, pd.DataFrame):
        require(causes, ["cause_id"], "causes=", "leakkit.triage")
    ids = as_tuple(causes["cause_id"] if isinstance(causes, pd.DataFrame) else causes)
    if unknown := sorted(set(ids) - set(table["cause_id"])):
        raise LeakkitError(
            f"These logs have no cause {unknown[0]}. Take the ids from leakkit.triage, with the same counts."
        )
    return table[table["cause_id"].isin(ids)]


def _statements(released: Iterable[str], knowledge: Knowledge) -> frozenset[str]:
    names = frozenset(map(api_name, as_tuple(released)))
    for name in sorted(names):
        if not _CAUSE_ID.fullmatch(name) and not any(matches(pair.release, name) for pair in knowledge.pairs):
            pair = knowledge.acquired_by(name)
            hint = (
                f"Did you mean {pair.releases(name)[0]}?" if pair else "Give one such as cufftDestroy, or a cause_id."
            )
            raise LeakkitError(f"released: {name} is not a release call that leakkit knows. {hint}")
    return names


def _apart(cause: Cause, judge: MemoryJudge) -> list[Cause]:
    """Noise is one row, but the part of it that grows is a cause of its own, with its call and line."""
    if cause.category != "noise" or not judge.overrides(cause, judge.runs.growth(cause)):
        return [cause]
    growing = [part for part in cause.by_place() if judge.overrides(part, judge.runs.growth(part))]
    taken = {cell.ids[0] for part in growing for cell in part.cells}
    rest = [cell for cell in cause.cells if cell.ids[0] not in taken]
    return growing + [Cause(cause.key, rest)] * bool(rest)


def _fold(judged: list[tuple[Cause, Verdict]], judge: MemoryJudge) -> list[tuple[Cause, Verdict]]:
    """Nearly every NVIDIA call leaves a little behind the first time. More than a few such rows become one."""
    small = [
        cause
        for cause, verdict in judged
        if (verdict.verdict, verdict.owner, cause.category, cause.first.memory)
        == ("one-time", "vendor", "memory", "host")
        if not verdict.growth or verdict.growth.shape == "flat"
    ]
    if len(small) <= _FEW:
        return judged
    folded = Cause(("leftovers",), [cell for cause in small for cell in cause.cells])
    keys = {cause.key for cause in small}
    return [each for each in judged if each[0].key not in keys] + [(folded, judge.leftovers(folded))]


def _row(cause: Cause, verdict: Verdict, runs: Runs, labels: dict[int, str | None], stacks: Stacks) -> dict[str, Any]:
    ids = sorted(each for cell in (*cause.cells, *cause.consequences) for each in cell.ids)
    cells = [cell for cell in runs.counted(cause) if not cell.superseded]
    row = {
        **vars(verdict),
        **dict(zip(("site_function", "site_file", "site_line"), cause.site)),
        "cause_id": cause.id,
        "memory": cause.first.memory,
        "kind": cause.kind,
        "api": cause.api,
        "library": cause.library,
        "kernel": cause.first.kernel,
        "callers": _callers(cause, stacks) if verdict.verdict in ALARMS else None,
        "rule": cause.first.noise if verdict.title == cause.first.noise else None,
        "tool": runs.tools[(cells or cause.cells)[0].run],
        "label": "; ".join(dict.fromkeys(filter(None, (labels[cell.run] for cell in cause.cells)))) or None,
        "findings": len(ids),
        "consequences": sum(len(cell.ids) for cell in cause.consequences),
        "finding_ids": ids,
        "growth": [(p.iterations, p.bytes, p.source) for p in verdict.growth.points] if verdict.growth else [],
    }
    if not cause.is_memory:
        count = None if any(cell.uncounted for cell in cells) else sum(cell.times for cell in cells)
        return row | {"count": count, "records": sum(len(cell.ids) for cell in cells)}
    if cells:
        indirect = [cell.indirect_bytes for cell in cells if cell.indirect_bytes is not None]
        row |= {"bytes": sum(cell.bytes for cell in cells), "blocks": sum(cell.blocks for cell in cells)}
        row["lost_bytes"] = sum(cell.bytes for cell in cells if cell.kind in LOST)
        row["indirect_bytes"] = sum(indirect) if indirect else None
    if verdict.growth:
        last = verdict.growth.points[-1]
        row |= {"bytes_per_iteration": verdict.growth.rate, "bytes": last.bytes, "blocks": last.blocks}
    return row


def _callers(cause: Cause, stacks: Stacks) -> str | None:
    """The user's functions that call the site's, which tell one leak through a shared helper from another."""
    if not cause.is_memory or not (inside := cause.site[0]):
        return None
    found = set()
    for finding in [each for cell in cause.cells for each in cell.ids[:_SAMPLE]][: 4 * _SAMPLE]:
        frames = (frame for _, stack in stacks.of(finding)[:1] for frame in stack)
        own = [bare(frame.function) for frame in frames if frame.origin == "user" and frame.function]
        if bare(inside) in own:
            found.update([name for name in own[own.index(bare(inside)) :] if name != bare(inside)][:1])
    return ", ".join(sorted(found)) or None


def _rank(row: dict[str, Any]) -> tuple[Any, ...]:
    alarm = row["verdict"] in ALARMS
    return (
        VERDICTS.index(row["verdict"]),
        alarm and row["follows"],
        OWNERS.index(row["owner"]) if alarm else 0,
        -(row.get("bytes_per_iteration") or 0) if alarm else 0,
        -(row.get("bytes") or 0),
        min(row["finding_ids"], default=np.inf),
    )
