"""Findings -> causes: what one mend would remove, matched across runs whatever the addresses and library versions."""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from leakkit._analysis.attribution import RUNTIME
from leakkit._analysis.tables import combine
from leakkit._names import bare, base_name, known, site
from leakkit._reading.records import LEAK_KINDS
from leakkit._reading.sanitizer_records import DEVICE_HEAP

Value = TypeVar("Value")
LOST = ("definitely-lost", "indirectly-lost", "leaked")
AFTER_FREE = "after free"
_ERROR = re.compile(r"Program hit (error \d+|[\w ]{1,80}?(?= \(error)|\w+)")
_FREED = re.compile(r"heap-use-after-free|inside a [^\n]{1,200}? free'd")
_VARYING = re.compile(r"0x\w+|\d+")
_KEYS = (
    "run_id", "kind", "memory", "api", "site_function", "site_file", "site_line", "library", "caller", "cut_stack",
    "noise", "kernel", "superseded",
)  # fmt: skip


class Cell(NamedTuple):
    """The findings of one run that agree in every column that a verdict depends on."""

    run: int
    kind: str
    memory: str | None
    api: str | None
    function: str | None
    file: str | None
    line: int | None
    library: str | None
    caller: str | None
    cut: bool
    noise: str | None
    kernel: str | None
    superseded: bool
    variety: str | None  # which error, where the kind does not say
    message: str
    detail: str | None
    ids: list[int]
    bytes: int
    indirect_bytes: int | None
    blocks: int
    most_blocks: int  # in one record
    times: int  # at least: a record with no count stands for 1
    uncounted: bool

    @property
    def place(self) -> tuple[str | None, str | None, int | None]:
        """The site as every tool would spell it."""
        return self.function and bare(self.function), self.file and base_name(self.file), self.line

    @property
    def named_by_kernel(self) -> str | None:
        """A library's kernel, where the call is a mere launch or has no site. Its namespace may hold a version."""
        vague = self.library in RUNTIME or not any(self.place)
        return self.kernel.rpartition("::")[2] if self.kernel and vague else None


@dataclass
class Cause:
    key: tuple[Any, ...]
    cells: list[Cell]
    consequences: list[Cell] = field(default_factory=list)

    @property
    def id(self) -> str:
        return hashlib.sha256(repr(self.key).encode(errors="replace")).hexdigest()[:10]

    @property
    def category(self) -> str:
        """`memory`, `fault`, `noise` (a rule's), `cut` (stacks that end too soon) or `leftovers`."""
        return str(self.key[0])

    @property
    def first(self) -> Cell:
        return self.cells[0]

    @property
    def is_memory(self) -> bool:
        return self.first.kind in LEAK_KINDS

    @property
    def api(self) -> str | None:
        calls = {cell.api for cell in self.cells}
        return None if self.category == "cut" and None in calls else _only(calls)

    @property
    def library(self) -> str | None:
        return _only(cell.library for cell in self.cells)

    @property
    def site(self) -> tuple[str | None, str | None, int | None]:
        cells = [cell for cell in self.cells if any(cell.place)]
        return (cells[0].function, cells[0].file, cells[0].line) if _only(c.place for c in cells) else (None,) * 3

    @property
    def where(self) -> str:
        """`under cufftPlan1d at fft.cu:21`, or as much of it as is known."""
        call = f"under {self.api}" if self.api else f"inside {self.library}" if self.library else ""
        if call or self.at:
            return f"{call} {self.at}".strip()
        if self.on_device_heap:
            return "from malloc in a kernel"
        return "in your program" if self.first.caller == "user" else "at an unknown place"

    @property
    def on_device_heap(self) -> bool:
        return self.first.detail == DEVICE_HEAP

    @property
    def at(self) -> str:
        return f"{'at' if self.site[1] else 'in'} {site(*self.site)}" if any(self.site) else ""

    @property
    def kind(self) -> str:
        kinds = {cell.kind for cell in self.cells}
        return next((kind for kind in LEAK_KINDS if kind in kinds), self.first.kind)

    def by_place(self) -> list[Cause]:
        parts = defaultdict(list)
        for cell in self.cells:
            parts[cell.api, cell.place].append(cell)
        return [Cause((*self.key, *key), cells) for key, cells in parts.items()]


def _only(values: Iterable[Value | None]) -> Value | None:
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 else None


class Family(NamedTuple):
    tool: str
    root: int  # the run that this one was forked from, in the end; or itself


def families(runs: pd.DataFrame) -> dict[int, Family]:
    parents = dict(zip(runs["run_id"].tolist(), map(known, runs["forked_from"].tolist())))
    found = {}
    for run, tool in zip(parents, runs["tool"].tolist()):
        root, seen = run, {run}
        while (parent := parents.get(root)) is not None and parent not in seen:
            seen.add(root := parent)
        found[run] = Family(tool, root)
    return found


def counted_runs(sizes: dict[int, int], kin: dict[int, Family], counts: dict[int, int]) -> list[int]:
    """The runs whose bytes stand for a cause: the longest if there are counts, else all those of one tool.

    Two tools see the same memory, and a forked child reports its parent's, so neither is added.
    """
    if counted := [run for run in sizes if run in counts]:
        return [max(counted, key=lambda run: (counts[run], sizes[run]))]
    largest = {kin[run]: run for run in sorted(sizes, key=sizes.__getitem__)}
    totals: Counter[str] = Counter()
    for family, run in largest.items():
        totals[family.tool] += sizes[run]
    tool = max(totals, key=totals.__getitem__, default=None)
    return [run for family, run in largest.items() if family.tool == tool]


def cells_of(findings: pd.DataFrame) -> list[Cell]:
    if findings.empty:
        return []
    columns: dict[str, Any] = {name: findings[name].array for name in (*_KEYS, "message", "detail")}
    varieties, variety = _varieties(*(np.asarray(columns[name]) for name in ("kind", "memory", "message", "detail")))
    keys = (findings[name].fillna(0) if name == "site_line" else findings[name] for name in _KEYS)
    group = combine(chain((pd.factorize(np.asarray(key))[0] + 1 for key in keys), [variety]))
    order = np.argsort(group, kind="stable")
    starts = np.flatnonzero(np.diff(group[order], prepend=-1))
    first = order[starts]

    def numbers(name: str, absent: int = 0) -> Any:
        return findings[name].to_numpy(dtype=np.int64, na_value=absent)[order]

    blocks, indirect = numbers("blocks"), np.add.reduceat(numbers("indirect_bytes", -1), starts)
    values = [[known(value) for value in column.take(first).tolist()] for column in columns.values()]
    values.insert(len(_KEYS), [varieties[code] for code in variety[first]])
    values += [
        [ids.tolist() for ids in np.split(numbers("finding_id"), starts[1:])],
        np.add.reduceat(numbers("bytes"), starts).tolist(),
        [None if value < 0 else value for value in indirect.tolist()],
        np.add.reduceat(blocks, starts).tolist(),
        np.maximum.reduceat(blocks, starts).tolist(),
        np.add.reduceat(numbers("count", 1), starts).tolist(),
        np.logical_or.reduceat(findings["count"].isna().to_numpy()[order], starts).tolist(),
    ]
    return [Cell(*row) for row in zip(*values)]


def _varieties(kinds: Any, memories: Any, messages: Any, details: Any) -> tuple[list[str | None], Any]:
    names: list[str | None] = [None, AFTER_FREE]
    variety = np.zeros(len(kinds), dtype=np.int64)
    kind_codes, distinct_kinds = pd.factorize(kinds)
    for code, kind in enumerate(distinct_kinds):
        if kind in ("api-error", "syscall-param", "device-exception", "other"):
            rows = kind_codes == code
            which, distinct = pd.factorize(messages[rows])
            words = [match[1] if (match := _ERROR.match(text)) else _VARYING.sub("N", text) for text in distinct]
            codes, uniques = pd.factorize(np.array(words, dtype=object))
            variety[rows] = len(names) + codes[which]
            names += uniques.tolist()
        elif kind in ("invalid-read", "invalid-write"):
            accesses = np.flatnonzero(kind_codes == code)
            for row in accesses[memories[accesses] == "host"].tolist():
                variety[row] = bool(_FREED.search(f"{messages[row]} {details[row]}"))
    return names, variety


def group(cells: list[Cell]) -> list[Cause]:
    # A stack unwound through frame pointers loses the call's name; another from the same line may still have it.
    calls = defaultdict(set)
    for cell in cells:
        if cell.api and any(cell.place) and not cell.noise:
            calls[cell.place, cell.library].add(cell.api)
    # Where stacks are seen to end inside a library, the outermost call of another may be the library's own too.
    ending_inside = {cell.library for cell in cells if cell.cut and cell.caller == "vendor" and not cell.noise}
    causes: dict[tuple[Any, ...], list[Cell]] = defaultdict(list)
    for cell in cells:
        if not cell.api and cell.kind in LEAK_KINDS:
            cell = cell._replace(api=_only(calls.get((cell.place, cell.library), ())))
        causes[_key(cell, ending_inside)].append(cell)
    return [Cause(key, members) for key, members in causes.items()]


def _key(cell: Cell, ending_inside: set[str | None]) -> tuple[Any, ...]:
    if cell.noise:
        return "noise", cell.noise, cell.memory
    call = cell.api or cell.library
    if cell.kind not in LEAK_KINDS:
        return "fault", cell.kind, cell.memory, call, *cell.place, cell.variety, cell.named_by_kernel
    if cell.cut and cell.caller != "third-party" and (not cell.api or cell.library in (*ending_inside, "CUDA driver")):
        # Such a stack may be start-up or anything else, so what is lost stays apart from the rest.
        return "cut", cell.memory, cell.library, cell.kind in LOST
    key = "memory", cell.memory, call, *cell.place, cell.caller
    # A stripped program has no sites to tell its leaks from its globals.
    return key if call or any(cell.place) else (*key, cell.kind in LOST)
