"""`suppressions`: rules that hide noise from Valgrind or LeakSanitizer, and nothing else in the same logs."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import pandas as pd

from leakkit._analysis.growth import Iterations
from leakkit._analysis.stacks import Frame, Stacks
from leakkit._analysis.tables import rows_of
from leakkit._analysis.triage import choose, require_logs, triage
from leakkit._analysis.verdict import ALARMS
from leakkit._errors import LeakkitError
from leakkit._knowledge import Knowledge, matches
from leakkit._logs import Logs
from leakkit._names import api_name, bare, base_name, known, listed, plural

_LEAK_KINDS = {
    "definitely-lost": "definite", "indirectly-lost": "indirect", "possibly-lost": "possible", "still-reachable": "reachable",
}  # fmt: skip
_ERROR_KINDS = {"invalid-free": "Free", "mismatched-free": "Free", "overlap": "Overlap", "client-check": "User"}
_PLAIN = re.compile(r"[A-Za-z_][\w.$]*")
_UNSAFE = re.compile(r"[^\w .:<>,&()~+=@/-]", re.ASCII)
_MOST_ANCHORS = 4


class _Finding(NamedTuple):
    kind: str  # as Valgrind's rules spell it
    leak_kind: str | None
    frames: tuple[Frame, ...]
    api: str | None


class _Anchor(NamedTuple):
    """One frame of a rule: a function, or any frame of a library whatever its version."""

    function: str | None
    library_file: str | None = None

    def fits(self, frame: Frame, protected: bool) -> bool:
        """For a finding that must stay, a doubt counts as a match."""
        if self.function is None:
            unsure = protected and not frame.module and frame.origin not in ("user", "system")
            return unsure or base_name(frame.module or "").startswith(str(self.library_file))
        if not protected or not frame.function:
            return frame.function is not None and bare(frame.function) == bare(self.function)
        return fnmatchcase(frame.function, "*" + "*".join(re.findall(r"\w+", _name_parts(self.function))) + "*") and (
            "(" in self.function or api_name(frame.function) == api_name(self.function)
        )


class _Rule(NamedTuple):
    kind: str
    anchors: tuple[_Anchor, ...]
    direct: bool = False  # the first anchor is the frame that called the allocator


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
    tool = {"lsan": "asan"}.get(str(tool), tool) or (
        "asan" if "asan" in tools and "valgrind" not in tools else "valgrind"
    )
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
        found = {}
        for finding_id in row["finding_ids"]:
            source, kind, message, access_size, api = self._facts[finding_id]
            spelled = _valgrind_kind(kind, message, access_size)
            usable = source == "valgrind" or (source == "asan" and (any_tool or self._tool == "asan"))
            if usable and spelled and (self._tool == "valgrind" or kind in _LEAK_KINDS):
                stacks = self._stacks.of(finding_id)
                found[_Finding(spelled, _LEAK_KINDS.get(kind), tuple(stacks[0][1]) if stacks else (), known(api))] = (
                    None
                )
        return list(found)


def _valgrind_kind(kind: str, message: str, access_size: Any) -> str | None:
    if kind in _LEAK_KINDS:
        return "Leak"
    if param := re.match(r"Syscall param (\w+\([\w .\[\]*>-]+\)) ", message):
        return f"Param\n   {param[1]}"
    if kind in ("invalid-read", "invalid-write", "uninitialised-value"):
        sized = f"{'Value' if kind[0] == 'u' else 'Addr'}{access_size}"
        return (
            "Cond" if message.startswith("Conditional") else sized if re.search(r"\D(1|2|4|8|16|32)$", sized) else None
        )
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
    acquiring = {each.api for each in findings if not picked and not row["rule"] and knowledge.acquired_by(each.api)}
    acquiring &= {each.api for each in findings if each.leak_kind}
    noise = knowledge.rule(row["rule"])
    rules: dict[_Rule, set[str | None]] = defaultdict(set)
    left = 0
    for finding in (each for each in findings if each.api not in acquiring):
        written = (rule for rule in rules if _hides(rule, finding, False))
        fresh = _candidates(finding, noise.functions if noise else (), tool)
        for rule in (*written, *fresh):
            kinds = {finding.leak_kind, *(("definite", "indirect") if tool == "asan" else ())}
            kinds |= _kinds_beside(finding.leak_kind, finding)
            if not any(each.leak_kind in kinds and _hides(rule, each, True) for each in protected):
                rules[rule] |= kinds
                break
        else:
            left += 1
    lines = [_lsan(rule) if tool == "asan" else _valgrind(rule, kinds, row) for rule, kinds in rules.items()]
    if acquiring:
        calls = listed(sorted(map(str, acquiring)), "or")
        lines.append(_comment(f"No safe rule under {calls}: it would also hide a missed release in a later run."))
    if left:
        why = "any rule would also hide a leak, error or suspect of these logs, or the stack names nothing to match"
        lines.append(_comment(f"No safe rule for {plural(left, 'stack')} of this cause: {why}."))
    return lines


def _kinds_beside(kind: str | None, finding: _Finding) -> set[str | None]:
    """A library's block moves between possible and reachable from run to run, and a lost block takes others with it."""
    if kind in ("possible", "reachable") and any(frame.origin in ("vendor", "third-party") for frame in finding.frames):
        return {"possible", "reachable"}
    return {"indirect"} if kind == "definite" else set()


def _candidates(finding: _Finding, markers: tuple[str, ...], tool: str) -> Iterator[_Rule]:
    """Rules that match this finding, the broadest sound one first."""
    frames = finding.frames
    end = next((index for index, frame in enumerate(frames) if frame.origin == "user"), len(frames))
    inner = [frame for frame in frames[:end] if frame.origin in ("vendor", "third-party")]
    marked = [_Anchor(f.function) for f in frames[:end] if f.function and matches(markers, api_name(f.function))][-1:]
    named = [_Anchor(frame.function) for frame in inner if frame.function and not frame.function.startswith("libcuda")][
        -1:
    ]
    files = [_Anchor(None, _stem(frame.module)) for frame in inner if frame.module and ".so" in frame.module][:1]
    callers = [_Anchor(frame.function) for frame in frames[end:] if frame.origin == "user" and frame.function]
    loader = bool(marked) and not any(_Anchor(frame.function) == marked[0] for frame in inner)
    if tool == "asan":
        # One frame is all that a rule can name, and the loader's frames stand under the user's constructors too.
        options = [] if loader else marked
        yield from (_Rule("Leak", (each,)) for each in [*options, *named, *callers[:1]] if _spelled(each))
        if loader and not named and files and "libcuda" not in str(files[0].library_file):
            yield _Rule("Leak", (files[0],))
        return
    if finding.kind != "Leak":
        base = files + named
    else:
        thread = [
            _Anchor(frame.function) for frame in frames if frame.function == "start_thread" and files and not callers
        ]
        inside = [
            _Anchor(f.function)
            for f in frames[1:end]
            if loader and not files and f.function and f.function.startswith("_dl_")
        ]
        base = (
            files * loader + inside[:1] * (inside[:1] != marked) + marked
            if marked
            else named or (files + thread if thread or callers else [])
        )
    for count in range(0 if base and (marked or named or not callers) else 1, _MOST_ANCHORS):
        anchors = tuple(base + callers[:count])
        if anchors and count <= len(callers) and all(map(_spelled, anchors)):
            yield _Rule(finding.kind, anchors, direct=not inner and not marked and end == 1)


def _hides(rule: _Rule, finding: _Finding, protected: bool) -> bool:
    if rule.kind != finding.kind:
        return False
    frames = iter(finding.frames[1:] if rule.direct else finding.frames)
    if rule.direct and not any(rule.anchors[0].fits(frame, protected) for frame in finding.frames[1:2]):
        return False
    return all(any(anchor.fits(frame, protected) for frame in frames) for anchor in rule.anchors)


def _stem(module: str) -> str:
    return base_name(module).partition(".so")[0] + ".so"


def _name_parts(function: str) -> str:
    """The names that a mangled symbol spells out, in order. Constructors, operators and lambdas have codes instead."""
    parts = [part for part in bare(function).split("::") if _PLAIN.fullmatch(part) and part not in ("std", "operator")]
    return " ".join(dict.fromkeys(parts))


def _spelled(anchor: _Anchor) -> bool:
    return not _UNSAFE.search(str(anchor.library_file)) and (
        anchor.function is None or bool(_name_parts(anchor.function))
    )


def _valgrind(rule: _Rule, kinds: set[str | None], row: dict[str, Any]) -> str:
    lines = [f"leakkit {row['cause_id']} {_UNSAFE.sub('', row['title'])[:80]}", f"Memcheck:{rule.kind}"]
    if rule.kind == "Leak":
        lines.append("match-leak-kinds: " + ",".join(kind for kind in _LEAK_KINDS.values() if kind in kinds))
    for index, (function, library_file) in enumerate(rule.anchors):
        lines.append("obj:*" if rule.direct and not index else "...")
        if function is None:
            lines.append(f"obj:*/{library_file}*")
        elif "(" in function:  # Valgrind matches the mangled name, and the log holds only the demangled one
            lines.append("fun:_Z*" + "".join(f"{len(part)}{part}*" for part in _name_parts(function).split()))
        else:
            name = _UNSAFE.sub("?", function.partition("@")[0].partition(".")[0])
            lines.append(
                f"fun:{api_name(name)}_v*"
                if api_name(name) != bare(name) and "_v" in name
                else f"fun:{name}" + "*" * (name != function)
            )
    return "\n".join(["{", *(f"   {line}" for line in lines), "}"])


def _lsan(rule: _Rule) -> str:
    function, library_file = rule.anchors[0]
    if function is None:
        return f"leak:/{library_file}"
    name, bracket, _ = function.replace("(anonymous namespace)", "\0").partition("(")
    return f"leak:^{_UNSAFE.sub('*', name)}{bracket or '$'}"


def _comment(text: str) -> str:
    return "\n".join(f"# {line}" for line in textwrap.wrap("".join(c if c.isprintable() else " " for c in text), 110))
