"""Hands each line of a text log to the reader of its tool and process."""

import re

from leakkit._errors import LeakkitError
from leakkit._reading import limits, marks
from leakkit._reading.asan import AsanReader
from leakkit._reading.decoding import strip_markup
from leakkit._reading.prefixes import Channels
from leakkit._reading.reader import Reader
from leakkit._reading.sanitizer import SanitizerReader
from leakkit._reading.store import Store, check_depth
from leakkit._reading.valgrind import FAILURE, ValgrindReader
from leakkit._reading.wrapping import JOINED, Unwrapper

_READERS = {"valgrind": ValgrindReader, "sanitizer": SanitizerReader, "asan": AsanReader}
_FOLLOWER = re.compile(r"\s*(?:at|by|in|and|Address|Read|Write|due to|on CUDA|Uninitialized access|Invalid start) ")
_FAILURE = re.compile(FAILURE)
_FOREIGN = re.compile("|".join(marks.FOREIGN))
_CLOSES = re.compile(r"SUMMARY: .*(?:\)\.?| 1 error|errors)$")
_BANNER = re.compile(r"Memcheck, a|COMPUTE-SANITIZER|CUDA-MEMCHECK|ERROR: \w+Sanitizer")
_CACHE, _EDGE = 100_000, 2_000
_NO_LEAD = "\n"  # no line starts with this


def _before_loss(text: str, position: int) -> int:
    """Where the next loss record begins that follows an empty line of Valgrind's, or 0."""
    found = text.find(" in loss record ", position + 1)
    while found > 0:
        start = text.rfind("\n", position, found) + 1
        if start > position and text.endswith("== \n", position, start):
            return start
        found = text.find(" in loss record ", (text.find("\n", found) + 1) or len(text))
    return 0


class Router:
    def __init__(self, store: Store, source: str) -> None:
        self.store, self.source = store, source
        self.foreign: str | None = None
        self.marked = 0  # lines that were a tool's
        self.work = 0  # lines that were looked at one by one
        self._readers: dict[tuple[str, str, int | None], Reader] = {}
        self._latest: dict[tuple[str, str], Reader] = {}
        self._by_pid: dict[tuple[str, int | None], Reader] = {}
        self._muted: set[Reader] = set()
        self._channels, self._unwrapper = Channels(), Unwrapper()
        self._reader = Reader(store, source)
        self._lead = _NO_LEAD  # the prefix and marker of the last marked line
        self._bare: tuple[int, int] | None = None  # (line, length of its prefix) of the last line with no marker

    def feed(self, text: str, first: int) -> int:
        """Read a chunk whose first line has this number, and return how many lines ended in it."""
        if len(text) > 50 * _EDGE and not marks.may_hold_marks(text):
            # The program's own output. Only its last lines could be the headline of a record in the next chunk.
            edge = text.rfind("\n", 0, -_EDGE) + 1
            skipped = text.count("\n", 0, edge)
            return skipped + self._feed_lines(text[edge:], first + skipped)
        text = self._unwrapper.join(text)
        self._channels.next_chunk(lambda: filter(None, map(marks.find, text.split("\n"))))
        position, number = 0, first
        # Loss records are nearly all of a large Valgrind log, so the reader takes those whole where it can.
        while (end := _before_loss(text, position)) > 0:
            number += self._feed_lines(text[position:end], number)
            position = end
            if isinstance(self._reader, ValgrindReader) and self._reader not in self._muted:
                position, number = self._reader.take_losses(text, position, number, self._lead)
        return number - first + self._feed_lines(text[position:], number)

    def _feed_lines(self, text: str, first: int) -> int:
        lines = text.split("\n")
        tail = lines.pop()
        reader = self._reader
        known, push, slow = reader.known.get, reader.stack.append, first - 1
        for number, line in enumerate(lines, first):
            code = known(line)
            if code is not None:
                push(code)
                continue
            if number - slow > 1:
                reader.last_line = number - 1
            slow = number
            self.work += 1
            if line.startswith(self._lead) and "\r" not in line:
                code = reader.feed(strip_markup(line[len(self._lead) :]), number)
            else:
                code = self._route(line, number)
                reader = self._reader
            if code is not None:
                reader.known[line] = code
            known, push = reader.known.get, reader.stack.append
        end = first + len(lines)
        if end - slow > 1:
            reader.last_line = end - 1
        if tail:
            self._route(tail, end, cut=True)
        check_depth(reader.stack)
        if reader.record and len(reader.record.parts) > 4 * limits.STACK_DEPTH:
            raise LeakkitError(f"a record is longer than the limit of {limits.STACK_DEPTH:,} frames allows")
        if len(reader.known) > _CACHE:  # a clock in the prefix makes every line new
            reader.known.clear()
        return len(lines)

    def _route(self, line: str, number: int, cut: bool = False) -> int | None:
        mark = marks.find(line)
        if mark is None:
            self._follow(line, number)
            return None
        self.marked += 1
        reader = self._reader_for(mark)
        run, body = reader.current, strip_markup(mark.body)
        if _FOREIGN.match(body.lstrip()):
            self.foreign = marks.foreign(body)
            reader.end_run()
            if mark.tool == "valgrind":
                self._muted.add(reader)
        elif body.startswith("Memcheck, a"):
            self._muted.discard(reader)
        # The tool ends each line, so a last line with no end may have lost digits.
        if reader in self._muted or (cut and run and run.banner and not _CLOSES.search(body[-200:])):
            return None
        bare = not mark.marker and mark.tool != "asan"
        if bare and not _FAILURE.match(body):
            if reader.marker and (reader.record or (run and run.banner and not run.ended)):
                return None  # the program's own output, in the middle of the tool's
            self._bare = (number, len(mark.prefix.rstrip()))
            if reader.marker:
                reader.end_record()
        reader.marker = mark.marker if mark.marker or not _FAILURE.match(body) else reader.marker
        if mark.tool == "asan" and mark.pid and "ERROR" in body:  # other lines may come from its helper process
            reader.pid = mark.pid
        self._reader = reader
        self._lead = f"{mark.prefix}{mark.marker} " if mark.marker else _NO_LEAD
        code = reader.feed(body, number)
        return None if bare else code

    def _follow(self, line: str, number: int) -> None:
        """In an excerpt with no markers, a line too plain to know on its own belongs to the line above it."""
        if self._bare and self._bare[0] == number - 1 and self._reader.record:
            body = line[self._bare[1] :]
            if line == JOINED or _FOLLOWER.match(body):
                self._bare = (number, self._bare[1])
                if line != JOINED:
                    self._reader.feed(strip_markup(body), number)
        elif ("anitizer" in line or " runtime error: " in line) and (advice := marks.foreign(line[:500])):
            self.foreign = advice
            for reader in self._latest.values():
                if reader.tool == "asan":
                    reader.end_record()

    def _reader_for(self, mark: marks.Mark) -> Reader:
        channel = self._channels.of(mark.prefix)
        pid = mark.pid if mark.tool == "valgrind" else None
        latest = self._latest.get((mark.tool, channel))
        reader = self._readers.get((mark.tool, channel, pid)) if pid or not latest else latest
        if (reader is None or not reader.current) and not _BANNER.match(mark.body.lstrip()):
            # Every rank prints a banner. Without one, this is a run under way whose prefix has changed.
            other = self._by_pid.get((mark.tool, pid))
            if other and other.current and other.current.banner:
                return other
        if reader is None:
            if latest and latest.pid is None and not (latest.current and latest.current.records):
                reader = self._readers.pop((mark.tool, channel, None))  # a paste that began after the first ==PID==
                if reader.current:
                    reader.current.pid = pid
            else:
                reader = _READERS[mark.tool](self.store, self.source)
            reader.pid, reader.rank = pid, self._channels.label(channel)
            self._readers[mark.tool, channel, pid] = reader
        self._latest[mark.tool, channel] = self._by_pid[mark.tool, pid] = reader
        return reader

    def close(self) -> None:
        for reader in self._readers.values():
            reader.end_run()
