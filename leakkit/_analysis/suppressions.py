"""`suppressions`: rules that hide noise from Valgrind or LeakSanitizer, and nothing else in the same logs."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd

from leakkit._analysis.growth import Iterations
from leakkit._analysis.stacks import Frame, Stacks
from leakkit._analysis.suppression_rules import UNSAFE, Rule, candidates
from leakkit._analysis.tables import rows_of
from leakkit._analysis.triage import choose, require_logs, triage
from leakkit._analysis.verdict import ALARMS
from leakkit._errors import LeakkitError
from leakkit._knowledge import Knowledge
from leakkit._logs import Logs
from leakkit._names import known, listed, plural

_LEAK_KINDS = {
    "definitely-lost": "definite",
    "indirectly-lost": "indirect",
    "possibly-lost": "possible",
    "still-reachable": "reachable",
}
_ERROR_KINDS = {"invalid-free": "Free", "mismatched-free": "Free", "overlap": "Overlap", "client-check": "User"}
_SIZES = (1, 2, 4, 8, 16, 32)


class _Finding(NamedTuple):
    kind: str  # as Valgrind's rules spell it
    leak_kind: str | None
    frames: tuple[Frame, ...]
    api: str | None


def suppressions(
    logs: Logs,
    causes: pd.DataFrame | Iterable[str] | None = None,
    *,
    tool: str | None = None,
    iterations: Iterations = None,
    released: Iterable[str] = (),
) -> str:
    """The text of a suppression file for the `one-time` and `artifact` rows, or for `causes` (rows or cause ids).

    tool: "valgrind" or "asan" (LeakSanitizer); by default the one that wrote the logs.

    No rule hides a `leak`, `error` or `suspect` of these logs unless you chose that row. Where no safe rule exists,
    a comment says so.
    """
    require_logs(logs, "suppressions")
    table = triage(logs, iterations, released)
    rows = table[~table["verdict"].isin(ALARMS)] if causes is None else choose(table, causes)
    return rules_text(logs, table, rows, tool, picked=causes is not None)


def rules_text(logs: Logs, table: pd.DataFrame, rows: pd.DataFrame, tool: str | None, picked: bool) -> str:
    tools = set(logs.runs["tool"])
    tool = tool or ("asan" if "asan" in tools and "valgrind" not in tools else "valgrind")
    if tool not in ("valgrind", "asan"):
        raise LeakkitError(f"Suppressions are written for valgrind or asan, not for {tool}.")
    chosen = rows_of(rows)
    findings = _Findings(logs, tool)
    ids = {row["cause_id"] for row in chosen}
    protected = {
        finding
        for row in rows_of(table)
        if row["verdict"] in ALARMS and row["cause_id"] not in ids
        for finding in findings.of(row, any_tool=True)
    }
    use = "valgrind --suppressions=FILE --num-callers=50" if tool == "valgrind" else "LSAN_OPTIONS=suppressions=FILE"
    blocks = [_comment(f"Written by leakkit. Use it with: {use}")]
    blocks += [_comment(f"The logs are labelled: {label}") for label in logs.runs["label"].dropna().unique()]
    for row in chosen:
        body = _rules_for(row, findings.of(row), protected, tool, logs._knowledge, picked)
        blocks.append("\n".join([_comment(f"{row['title']} ({row['verdict']}): {row['reason']}"), *body]))
    return "\n\n".join(blocks + [_comment("These logs hold nothing to suppress.")] * (not chosen)) + "\n"


class _Findings:
    def __init__(self, logs: Logs, tool: str) -> None:
        self._stacks, self._tool = Stacks(logs.frames), tool
        tools = logs.findings["run_id"].map(logs.runs.set_index("run_id")["tool"])
        columns = (logs.findings[name].tolist() for name in ("kind", "message", "access_size", "api"))
        self._facts = dict(zip(logs.findings["finding_id"].tolist(), zip(tools.tolist(), *columns)))

    def of(self, row: dict[str, Any], any_tool: bool = False) -> list[_Finding]:
        """The distinct findings of a row that this tool could report."""
        found: dict[_Finding, None] = {}
        for finding_id in row["finding_ids"]:
            source, kind, message, access_size, api = self._facts[finding_id]
            spelled = _valgrind_kind(kind, message, access_size)
            usable = source == "valgrind" or (source == "asan" and (any_tool or self._tool == "asan"))
            if usable and spelled and (self._tool == "valgrind" or kind in _LEAK_KINDS):
                stacks = self._stacks.of(finding_id)
                frames = tuple(stacks[0][1]) if stacks else ()
                found[_Finding(spelled, _LEAK_KINDS.get(kind), frames, known(api))] = None
        return list(found)


def _valgrind_kind(kind: str, message: str, access_size: Any) -> str | None:
    if kind in _LEAK_KINDS:
        return "Leak"
    if param := re.match(r"Syscall param (\w+\([\w .\[\]*>-]+\)) ", message):
        return f"Param\n   {param[1]}"
    if kind == "mismatched-free" and " value: " in message:  # Valgrind 3.22 and later
        return "AlignMismatch" if "alignment" in message else "SizeMismatch"
    if message.startswith("Conditional"):
        return "Cond"
    if kind in ("invalid-read", "invalid-write", "uninitialised-value") and known(access_size) in _SIZES:
        return f"{'Value' if kind == 'uninitialised-value' else 'Addr'}{access_size}"
    return _ERROR_KINDS.get(kind)


def _rules_for(
    row: dict[str, Any],
    findings: list[_Finding],
    protected: set[_Finding],
    tool: str,
    knowledge: Knowledge,
    picked: bool,
) -> list[str]:
    if not findings:
        return [
            _comment(f"No rule: {'LeakSanitizer' if tool == 'asan' else 'Valgrind'} has none for this kind of report.")
        ]
    noise = knowledge.rule(row["rule"])
    leaks = [] if picked or noise else [each for each in findings if each.leak_kind]
    acquiring = {each.api for each in leaks if knowledge.acquired_by(each.api)}
    rules: dict[tuple[str, Rule], set[str | None]] = defaultdict(set)
    left = 0
    for finding in (each for each in findings if each.api not in acquiring):
        kinds = {finding.leak_kind} | ({"definite", "indirect"} if tool == "asan" else _kinds_beside(finding))
        at_risk = [each.frames for each in protected if each.kind == finding.kind and each.leak_kind in kinds]
        options = candidates(finding.frames, noise, finding.kind == "Leak", tool, picked)
        if rule := next((rule for rule in options if not any(map(rule.may_hide, at_risk))), None):
            rules[finding.kind, rule] |= kinds
        else:
            left += 1
    lines = [
        rule.anchors[0].for_lsan() if tool == "asan" else _valgrind(kind, rule, kinds, row)
        for (kind, rule), kinds in rules.items()
    ]
    if acquiring:
        calls = listed(sorted(map(str, acquiring)), "or")
        lines.append(_comment(f"No safe rule under {calls}: it would also hide a missed release in a later run."))
    if left:
        why = "any rule would also hide a leak, error or suspect of these logs, or the stack names nothing to match"
        lines.append(_comment(f"No safe rule for {plural(left, 'stack')} of this cause: {why}."))
    return lines


def _kinds_beside(finding: _Finding) -> set[str | None]:
    """A library's block moves between possible and reachable from run to run, and a lost block takes others with it."""
    foreign = any(frame.origin in ("vendor", "third-party") for frame in finding.frames)
    if foreign and finding.leak_kind in ("possible", "reachable"):
        return {"possible", "reachable"}
    return {"indirect"} if finding.leak_kind == "definite" else set()


def _valgrind(kind: str, rule: Rule, kinds: set[str | None], row: dict[str, Any]) -> str:
    lines = [f"leakkit {row['cause_id']} {UNSAFE.sub('', row['title'])[:80]}", f"Memcheck:{kind}"]
    if kind == "Leak":
        lines.append("match-leak-kinds: " + ",".join(each for each in _LEAK_KINDS.values() if each in kinds))
    return "\n".join(["{", *(f"   {line}" for line in [*lines, *rule.for_valgrind()]), "}"])


def _comment(text: str) -> str:
    return "\n".join(f"# {line}" for line in textwrap.wrap("".join(c if c.isprintable() else " " for c in text), 110))
