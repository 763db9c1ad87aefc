"""The store's integer columns -> the four tables."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from leakkit._analysis import notices
from leakkit._analysis.attribution import Attribution, Attributor, fitting_rule
from leakkit._errors import LeakkitError
from leakkit._knowledge import Knowledge
from leakkit._names import api_name, bare, folder_of, known
from leakkit._reading.records import MISSING, Codes, Run
from leakkit._reading.store import NUMBERS, STRINGS, Store

TEXT = pd.StringDtype("python")
Integers = npt.NDArray[np.integer[Any]]
_TOTALS = ("definitely_lost", "indirectly_lost", "possibly_lost", "still_reachable", "suppressed", "leaked")
_FAILED_CALL = re.compile(r"API call to ?(\w+)")


def text(values: Iterable[Any]) -> Any:
    return pd.array(list(values), dtype=TEXT)


def integers(values: Iterable[Any]) -> Any:
    return _masked(np.array([MISSING if value is None else value for value in values], dtype=np.int64))


def _masked(values: Integers) -> Any:
    return pd.arrays.IntegerArray(values, values == MISSING)


def combine(parts: Iterable[Any]) -> Integers:
    """One code for each distinct row of these columns of codes, numbered in the order that they first appear."""
    codes: Any = 0
    for part in parts:
        codes = pd.factorize(codes * (int(part.max(initial=0)) + 1) + part.astype(np.int64))[0]
    return np.asarray(codes)


def _category(values: Sequence[str | None]) -> tuple[Integers, pd.CategoricalDtype]:
    codes: Codes[str | None] = Codes({None: 0})
    numbers = np.array([codes[value] for value in values], dtype=np.int32) - 1
    narrow = np.int8 if len(codes) < 127 else np.int16 if len(codes) < 32767 else np.int32
    return numbers.astype(narrow), pd.CategoricalDtype(pd.Index(list(codes)[1:], dtype=TEXT))


def build(store: Store, knowledge: Knowledge, failures: list[tuple[str, str]]) -> dict[str, pd.DataFrame]:
    """`failures` are (source, message) for files that could not be read. The store's columns are used up."""
    attributions = list(map(Attributor(knowledge, list(store.places)), store.shapes))
    findings, shapes = _findings(store, attributions)
    cut = findings["cut_stack"].to_numpy() & findings["noise"].isna().to_numpy()
    cuts = np.bincount(findings["run_id"].to_numpy()[cut], minlength=len(store.runs))
    found = [notices.check(run, int(count)) for run, count in zip(store.runs, cuts)]
    rows: list[tuple[int | None, str, str, str]] = [(None, source, "unreadable", why) for source, why in failures]
    rows += [(run.index, run.source, *notice) for run, each in zip(store.runs, found) for notice in each.items()]
    columns = dict(zip(("run_id", "source", "code", "message"), zip(*rows) if rows else [()] * 4))
    return {
        "runs": _runs(store.runs, found),
        "findings": findings,
        "frames": _frames(store, attributions, shapes),
        "notices": pd.DataFrame({k: integers(v) if k == "run_id" else text(v) for k, v in columns.items()}, copy=False),
    }


def _runs(runs: list[Run], found: list[dict[str, str]]) -> pd.DataFrame:
    def recorded(key: str) -> list[Any]:
        return [run.recorded.get(key) for run in runs]

    columns = {
        "run_id": np.arange(len(runs), dtype=np.int64),
        "source": text(run.source for run in runs),
        "tool": text(run.tool for run in runs),
        "tool_version": text(run.version or run.recorded.get("tool_version") for run in runs),
        "command": text(run.command or run.recorded.get("command") for run in runs),
        "pid": integers(run.pid for run in runs),
        "forked_from": integers(_parents(runs)),
        "rank": text(run.rank for run in runs),
        "complete": np.array(list(map(notices.is_complete, runs, found)), dtype=bool),
        "has_banner": np.array([run.banner for run in runs], dtype=bool),
        "iterations": integers(recorded("iterations")),
        **{name: integers(run.totals.get(name) for run in runs) for name in ("errors", "contexts", "allocations")},
        **{f"{name}_bytes": integers(run.totals.get(name) for run in runs) for name in ("in_use_at_exit", *_TOTALS)},
        **{name: text(recorded(name)) for name in ("label", "tool_command", "gpu", "driver", "cuda", "system")},
    }
    return pd.DataFrame(columns, copy=False)


def _parents(runs: list[Run]) -> Iterator[int | None]:
    """A forked child names its parent when it has a file of its own. In its parent's file it has no banner."""
    by_pid = {(folder_of(run.source), run.pid): run for run in runs if run.pid}
    latest: dict[tuple[str, str | None], Run] = {}
    for run in runs:
        parent = run.forked_from or by_pid.get((folder_of(run.source), run.parent_pid or 0))
        if run.tool == "valgrind" and run.banner:
            latest[run.source, run.rank] = run
        elif run.tool == "valgrind" and run.ended:
            parent = latest.get((run.source, run.rank))
        yield parent.index if parent else None


def _findings(store: Store, attributions: list[Attribution]) -> tuple[pd.DataFrame, Integers]:
    # Column by column, letting go of the rows, since at millions of findings the two would not fit side by side.
    rows = np.frombuffer(store.numbers, dtype=np.int64).reshape(-1, len(NUMBERS))
    number = {name: rows[:, index].copy() for index, name in enumerate(NUMBERS)}
    del rows, store.numbers[:]
    codes = dict(zip(STRINGS, np.frombuffer(store.string_codes, dtype=np.int32).reshape(-1, len(STRINGS)).T))
    strings = list(store.strings)
    store.strings.clear()
    lookup, shapes = text(strings), number.pop("shape").astype(np.int32)
    cases, inferred = _infer(store, attributions, strings, shapes, number, codes)
    superseded = np.zeros(len(shapes), dtype=bool)
    superseded[np.frombuffer(store.superseded, dtype=np.int64)] = True
    for name in ("bytes", "indirect_bytes", "blocks"):
        number[name][superseded] = MISSING
    which, addresses = pd.factorize(number.pop("address"))
    spelled = text(None if each == MISSING else hex(int(each) % (1 << 64)) for each in addresses).take(which)
    del which, addresses
    columns = {
        "finding_id": np.arange(len(shapes), dtype=np.int64),
        "run_id": number["run"],
        **{name: lookup.take(codes[name]) for name in ("kind", "message")},
        **{name: _masked(number[name]) for name in ("bytes", "indirect_bytes", "blocks", "count")},
        **{name: inferred[name].take(cases) for name in ("memory", "api")},
        "site_function": text(each.site.function for each in attributions).take(shapes),
        "site_file": text(each.site.file for each in attributions).take(shapes),
        "site_line": integers(each.site.line for each in attributions).take(shapes),
        "library": text(each.library for each in attributions).take(shapes),
        "caller": text(each.caller for each in attributions).take(shapes),
        "cut_stack": np.array([each.cut for each in attributions], dtype=bool)[shapes],
        **{name: inferred[name].take(cases) for name in ("noise", "kernel")},
        **{name: lookup.take(codes[name]) for name in ("thread", "block", "detail")},
        "address": spelled,
        "access_size": _masked(number["access_size"]),
        "superseded": superseded,
        "first_line": number["first_line"],
        "last_line": number["last_line"],
    }
    return pd.DataFrame(columns, copy=False), shapes


def _infer(
    store: Store,
    attributions: list[Attribution],
    strings: list[str | None],
    shapes: Integers,
    number: dict[str, Any],
    codes: dict[str, Any],
) -> tuple[Integers, dict[str, Any]]:
    """The columns that depend on the record as well as its stack, worked out once for each distinct case."""
    sizes = sorted({rule.bytes for each in attributions for rule in each.rules if rule.bytes})
    leak = number["bytes"] != MISSING
    each = number["bytes"] // np.maximum(number["blocks"], 1)
    each[~np.isin(each, sizes)] = 0
    settings: Codes[tuple[str, str]] = Codes()
    setting = np.array([settings[run.tool, run.said.get("unsupported", "")] for run in store.runs], dtype=np.int32)
    parts = [shapes, codes["kind"], np.where(leak, 0, codes["message"]), codes["detail"], each, number.pop("device")]
    parts.append(setting[number["run"]])
    cases = combine(parts)
    first = np.zeros(int(cases.max(initial=-1)) + 1, dtype=np.int64)
    first[cases] = np.arange(len(cases))
    columns: dict[str, list[str | None]] = {"memory": [], "api": [], "noise": [], "kernel": []}
    tools = list(settings)
    for shape, kind, message, detail, size, device, where in zip(*(part[first].tolist() for part in parts)):
        found, words = attributions[shape], f"{strings[message] or ''} {strings[detail] or ''}"
        rule = fitting_rule(found.rules, str(strings[kind]), words, size, *tools[where])
        call = _FAILED_CALL.search(words) if strings[kind] == "api-error" else None
        # The headline names the call that failed; the stack may show a library call around it.
        shown = found.api if found.caller in ("user", "third-party") or not call else None
        columns["api"].append(shown or (api_name(call[1]) if call else None))
        columns["memory"].append(_memory(str(strings[kind]), device, found))
        columns["noise"].append(rule.name if rule else None)
        columns["kernel"].append(_kernel(found) if device else None)
    return cases, {name: text(values) for name, values in columns.items()}


def _memory(kind: str, device: bool, found: Attribution) -> str | None:
    if kind in ("api-error", "invalid-fd", "unclosed-fd"):
        return None
    return "device" if device and not (found.pinned and kind in ("leaked", "unused-memory")) else "host"


def _kernel(found: Attribution) -> str | None:
    """A kernel's frames have no module. The outermost is the kernel itself."""
    if not found.stacks or found.stacks[0].role != "happened":
        return None
    places = found.stacks[0].places
    return None if any(place.module for place in places) or not places[-1].function else bare(places[-1].function)


def _frames(store: Store, attributions: list[Attribution], shapes: Integers) -> pd.DataFrame:
    stacks = [stack for each in attributions for stack in each.stacks]
    heights = np.array([len(stack.places) for stack in stacks], dtype=np.int32)
    lengths = np.array([sum(len(stack.places) for stack in each.stacks) for each in attributions], dtype=np.int32)
    place = np.array([code for shape in store.shapes for _, codes in shape for code in codes], dtype=np.int32)
    library: Codes[Any] = Codes()
    owner = np.array([library[each] for stack in stacks for each in stack.libraries], dtype=np.int32)
    stack_of = np.repeat(np.arange(len(stacks)), heights)
    depth = (np.arange(len(place)) - (heights.cumsum() - heights)[stack_of]).astype(np.int16)

    # Each finding's rows are a slice of its shape's rows.
    counts = lengths[shapes]
    rows = np.repeat(((lengths.cumsum() - lengths)[shapes] - (counts.cumsum() - counts)).astype(np.int32), counts)
    rows += np.arange(len(rows), dtype=np.int32)

    def category(values: Sequence[str | None], index: Integers) -> Any:
        codes, dtype = _category(values)
        return pd.Categorical.from_codes(codes[index][rows], dtype=dtype, validate=False)

    lines = np.array([each.line or 0 for each in store.places], dtype=np.int64).clip(0, 2**31 - 1).astype(np.int32)
    line = lines[place][rows]
    columns = {
        "finding_id": np.repeat(np.arange(len(shapes), dtype=np.int32), counts),
        "stack": category([stack.role for stack in stacks], stack_of),
        "depth": depth[rows],
        "function": category([each.function for each in store.places], place),
        "file": category([each.file for each in store.places], place),
        "line": pd.arrays.IntegerArray(line, line == 0),
        "module": category([each.module for each in store.places], place),
        "library": category([None if each.origin in ("user", "unknown") else each.name for each in library], owner),
        "origin": category([each.origin for each in library], owner),
    }
    return pd.DataFrame(columns, copy=False)


def from_rows(rows: Sequence[dict[str, Any]], dtypes: dict[str, Any]) -> pd.DataFrame:
    """A table with these columns and dtypes, also when there are no rows."""
    columns = {}
    for name, dtype in dtypes.items():
        values = np.fromiter((row.get(name) for row in rows), dtype=object, count=len(rows))
        columns[name] = values.astype(dtype) if dtype in ("object", "int64") else pd.array(values.tolist(), dtype=dtype)
    return pd.DataFrame(columns, copy=False)


def require(table: object, columns: Iterable[str], function: str, maker: str) -> None:
    absent = [name for name in columns if name not in table.columns] if isinstance(table, pd.DataFrame) else None
    if absent or absent is None:
        given = f"a table without the column {absent[0]}" if absent else f"a {type(table).__name__}"
        raise LeakkitError(f"{function}() takes what {maker} returns, not {given}.")


def rows_of(
    table: pd.DataFrame, columns: Iterable[str] = (), function: str = "", maker: str = ""
) -> list[dict[str, Any]]:
    """The rows, with None for what is missing."""
    require(table, columns, function, maker)
    values = [map(known, table[name].tolist()) for name in table.columns]
    return [dict(zip(table.columns, row)) for row in zip(*values)]
