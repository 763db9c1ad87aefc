"""Reads one plain stream into the store, whatever tools and formats it holds."""

import re
from collections.abc import Callable

from leakkit._errors import LeakkitError
from leakkit._reading import limits, marks
from leakkit._reading.decoding import chunks, encoding
from leakkit._reading.router import Router
from leakkit._reading.sanitizer_xml import SanitizerXml
from leakkit._reading.sources import Stream
from leakkit._reading.store import Store
from leakkit._reading.valgrind_xml import ValgrindXml
from leakkit._reading.xml_elements import Elements, is_xml

_BINARY = {
    b"NVMR": "this is compute-sanitizer's binary --save file. Print it with --read FILE, or save with --xml",
    b"\x7fELF": "this is a program or a core dump, not a log",
    b"\x28\xb5\x2f\xfd": "it is packed with zstd. Unpack it, or pack it with gzip, xz, bzip2, zip or tar",
    b"7z\xbc\xaf": "it is packed with 7-Zip. Unpack it, or pack it with gzip, xz, bzip2, zip or tar",
    b"\x89PNG": "this is a binary file, a picture. Give the log as text",
    b"\xff\xd8\xff": "this is a binary file, a picture. Give the log as text",
    b"%PDF": "this is a binary file, a PDF. Give the log as text",
}
_CONTROL = re.compile(rb"[\x00-\x06\x0e-\x1a]")
_ROOTS = re.compile(r"(?=<valgrindoutput>|<ComputeSanitizerOutput)")
_TEXT_LOG = re.compile(r"==\d{1,10}==|========= ")


class _Formats:
    """Text until XML shows itself. From then on, the text reader gets only what stands between the elements."""

    def __init__(self, store: Store, name: str) -> None:
        self.router = Router(store, name)
        self.reports = 0
        self._xml: dict[str, ValgrindXml | SanitizerXml] = {
            "error": ValgrindXml(store, name),
            "record": SanitizerXml(store, name),
        }
        self._elements: Elements | None = None
        self._line = 1

    def feed(self, text: str, last: bool = False) -> None:
        if self._elements is None:
            if not is_xml(text):
                self._line += self.router.feed(text, self._line)
                return
            self._elements = Elements(self._line)
        for tag, piece, line in self._elements.feed(text, last):
            if tag:
                self.reports += 1
                self._xml[tag].element(piece, line)
            elif len(piece) > 8:
                self._gap(piece, line)

    def _gap(self, text: str, line: int) -> None:
        for piece in _ROOTS.split(text):
            for reader in self._xml.values():
                reader.gap(piece)
            if _TEXT_LOG.search(piece):
                self.router.feed(piece, line)
            line += piece.count("\n")

    def close(self) -> None:
        try:
            self.feed("", last=True)
        finally:
            self.router.close()
            for reader in self._xml.values():
                reader.close()


def read_log(name: str, stream: Stream, store: Store, progress: Callable[[int], object]) -> str | None:
    """Raises when the stream is no log or cannot be read to its end. What was read by then stays in the store.

    Returns what to tell the user when the stream holds the output of a tool that leakkit does not read.
    """
    for magic, cause in _BINARY.items():
        if stream.head.startswith(magic):
            raise LeakkitError(cause)
    formats, runs_before = _Formats(store, name), len(store.runs)
    opening, seen, done, useful = "", 0, 0, 0
    try:
        for text in chunks(stream):
            opening = opening or text[:20_000].strip()
            formats.feed(text)
            progress(stream.size - done)
            done = stream.size
            if (count := formats.router.marked + formats.reports + len(store)) != seen:
                seen, useful = count, done
            _check(stream, done - useful, formats.router.work + formats.reports, len(store.runs) - runs_before)
    finally:
        formats.close()
    if len(store.runs) == runs_before and not formats.router.foreign:
        raise LeakkitError(_why_not(stream.head, opening))
    return formats.router.foreign


def _check(stream: Stream, filler: int, work: int, runs: int) -> None:
    if runs > limits.PROCESSES:
        raise LeakkitError(f"it holds more than the limit of {limits.PROCESSES:,} processes")
    wasted = filler > limits.FILLER and stream.expansion() > limits.FILLER_RATIO
    if wasted or work > limits.WORK + limits.WORK_PER_BYTE * stream.root.size:
        raise LeakkitError(
            "it unpacks to more repeated text than the limit of a packed log. If it is real, unpack it first"
        )


def _why_not(head: bytes, opening: str) -> str:
    if encoding(head) == "utf-8" and len(_CONTROL.findall(head)) > len(head) * 0.02:
        return (
            "this is a binary file, not a log. If compute-sanitizer --save wrote it, use compute-sanitizer --read FILE"
        )
    if not opening:
        return (
            "the file is empty. A clean AddressSanitizer run prints nothing, and so does a clean valgrind -q; "
            "but so does a run that never started, so check the program's exit code"
        )
    return marks.foreign(opening) or (
        "no output of Valgrind, compute-sanitizer, cuda-memcheck or AddressSanitizer was recognised in it. "
        "If you captured a run, include standard error (2>&1)"
    )
