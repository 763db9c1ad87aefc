"""What the readers produce, and the compact store that holds it until the tables are built."""

from __future__ import annotations

import marshal
import re
import zlib
from array import array
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from leakkit._errors import LeakkitError
from leakkit._reading import limits

MISSING = -(1 << 63)
NUMBER = r"\d[\d,.'\u202f]{0,24}"
LEAK_KINDS = ("definitely-lost", "indirectly-lost", "possibly-lost", "still-reachable", "leaked")
_NOT_DIGIT = re.compile(r"\D")
_BATCH = 10_000
Key = TypeVar("Key", bound=Hashable)


def number(text: str) -> int:
    """A count, whatever its thousands separators. A size of -1 printed unsigned is held to what a column can take."""
    return int(text) if len(text) < 4 and text.isdigit() else min(int(_NOT_DIGIT.sub("", text)), (1 << 62))


class Place(NamedTuple):
    """A frame without its address: what the tables show."""

    function: str | None = None
    file: str | None = None
    line: int | None = None
    module: str | None = None


Shape = tuple[tuple[str, tuple[int, ...]], ...]  # a record's stacks: (role, place codes)


class Codes(dict[Key, int]):
    """Gives each distinct key the next integer."""

    def __missing__(self, key: Key) -> int:
        code = self[key] = len(self)
        return code


@dataclass(eq=False)
class Run:
    """One process in a log."""

    source: str
    tool: str
    index: int = -1
    pid: int | None = None
    rank: str | None = None
    version: str | None = None
    command: str | None = None
    marker: str = ""  # what the tool puts before each line
    banner: bool = False
    ended: bool = False
    leak_check: bool | None = None
    totals: dict[str, int] = field(default_factory=dict)  # the tool's own
    listed: Counter[str] = field(default_factory=Counter)  # leaked bytes in the records, by kind
    records: int = 0
    faults: int = 0  # records that are not leaks
    said: dict[str, str] = field(default_factory=dict)  # notice code -> what the log itself says
    recorded: dict[str, Any] = field(default_factory=dict)  # from the manifest that `record` writes


@dataclass(slots=True)
class Record:
    """One report of a tool. `parts` is its text in order: lines, and (role, frame codes) for each stack."""

    kind: str
    message: str
    first_line: int
    parts: list[str | tuple[str, list[int]]]
    bytes: int = MISSING
    indirect_bytes: int = MISSING
    blocks: int = MISSING
    count: int = 1
    address: int = MISSING
    access_size: int = MISSING
    detail: str | None = None
    thread: str | None = None
    block: str | None = None
    device: bool = False

    def stacks(self) -> list[tuple[str, list[int]]]:
        return [part for part in self.parts if isinstance(part, tuple) and part[1]]

    def set_address(self, digits: str) -> None:
        value = int(digits[-16:], 16)
        self.address = value - (1 << 64) if value >> 63 else value


NUMBERS = (
    "run", "shape", "device", "first_line", "last_line", "count", "bytes", "indirect_bytes", "blocks", "address",
    "access_size",
)  # fmt: skip
STRINGS = ("kind", "message", "detail", "thread", "block")


class Store:
    """Records as columns of integers. Frames, stacks and strings repeat, so each distinct one is kept once."""

    def __init__(self) -> None:
        self.runs: list[Run] = []
        self.numbers = array("q")
        self.string_codes = array("i")
        self.strings: Codes[str | None] = Codes({None: 0})
        self.places: Codes[Place] = Codes()
        self.shapes: Codes[Shape] = Codes()
        self.superseded = array("q")
        self.frames: dict[str, int] = {}  # a frame's text -> its code
        self.frame_places: list[int] = []
        self.parsed: dict[str, int] = {}  # a frame's text without its address -> its place
        self.text = Text()

    def __len__(self) -> int:
        return len(self.numbers) // len(NUMBERS)

    def open(self, run: Run) -> Run:
        run.index = len(self.runs)
        self.runs.append(run)
        return run

    def frame(self, text: str, place: int) -> int:
        code = self.frames[text] = len(self.frame_places)
        self.frame_places.append(place)
        self.text.frames.append(text)
        return code

    def add(self, run: Run, record: Record, last_line: int) -> int:
        """Keep a record, and return its row."""
        row = len(self)
        if row >= limits.FINDINGS:
            raise LeakkitError(f"more than {limits.FINDINGS:,} findings; load fewer logs at a time")
        place, strings = self.frame_places.__getitem__, self.strings
        shape = []
        for role, stack in record.stacks():
            check_depth(stack)
            shape.append((role, tuple(map(place, stack))))
        self.numbers.fromlist([
            run.index, self.shapes[tuple(shape)], record.device, record.first_line, last_line, record.count,
            record.bytes, record.indirect_bytes, record.blocks, record.address, record.access_size,
        ])  # fmt: skip
        self.string_codes.fromlist([
            strings[record.kind], strings.setdefault(record.message, len(strings)), strings[record.detail],
            strings[record.thread], strings[record.block],
        ])  # fmt: skip
        self.text.add(record.parts)
        run.records += 1
        if record.bytes == MISSING:
            run.faults += 1
        else:
            run.listed[record.kind] += record.bytes
        return row

    def set_count(self, row: int, count: int) -> None:
        self.numbers[row * len(NUMBERS) + NUMBERS.index("count")] = count

    def absorb(self, other: Store) -> None:
        """Append what another store read, in another process perhaps."""
        strings = [self.strings[text] for text in other.strings]
        places = [self.places[place] for place in other.places]
        shapes = [
            self.shapes[tuple((role, tuple(places[code] for code in stack)) for role, stack in shape)]
            for shape in other.shapes
        ]
        width, numbers = len(NUMBERS), other.numbers
        numbers[0::width] = array("q", (run + len(self.runs) for run in numbers[0::width]))
        numbers[1::width] = array("q", map(shapes.__getitem__, numbers[1::width]))
        self.superseded.extend(row + len(self) for row in other.superseded)
        self.numbers.extend(numbers)
        self.string_codes.extend(map(strings.__getitem__, other.string_codes))
        self.text.absorb(other.text)
        for run in other.runs:
            self.open(run)


def check_depth(stack: list[int]) -> None:
    if len(stack) > limits.STACK_DEPTH:
        stack.clear()
        raise LeakkitError(f"a stack is deeper than the limit of {limits.STACK_DEPTH:,} frames")


class Text:
    """Each record's own lines, packed in batches so that a large log's text does not stay in memory."""

    def __init__(self) -> None:
        self.frames: list[str] = []
        self._open: list[Any] = []
        self._packed: list[tuple[int, bytes, list[str]]] = []  # (records, their parts, the frames that they refer to)

    def __len__(self) -> int:
        return len(self._open) + sum(size for size, _, _ in self._packed)

    def add(self, parts: list[Any]) -> None:
        self._open.append(parts)
        if len(self._open) == _BATCH:
            self._pack()

    def _pack(self) -> None:
        self._packed.append((len(self._open), zlib.compress(marshal.dumps(self._open, 2), 1), self.frames))
        self._open = []

    def absorb(self, other: Text) -> None:
        self._pack()
        other._pack()
        self._packed += other._packed

    def of(self, rows: list[int]) -> dict[int, list[str]]:
        found, start = {}, 0
        for size, packed, frames in [*self._packed, (len(self._open), b"", self.frames)]:
            if wanted := [row for row in rows if start <= row < start + size]:
                batch = marshal.loads(zlib.decompress(packed)) if packed else self._open
                for row in wanted:
                    pieces = ([p] if isinstance(p, str) else [frames[c] for c in p[1]] for p in batch[row - start])
                    found[row] = [line for piece in pieces for text in piece for line in text.split("\n")]
            start += size
        return found
