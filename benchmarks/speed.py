"""Speed and memory of `load`, `triage` and the explorer's filters, beside their peers, in one run.

    python benchmarks/speed.py [text] [xml] [large] [filters]

The logs are the real recordings under data/cases and tests/data. Larger ones are those, one after another, each
copy with its own process id.
"""

import gc
import itertools
import json
import lzma
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import leakkit

ROOT = Path(__file__).resolve().parent.parent
FRAME = re.compile(r"==\d+==\s+(at|by) 0x([0-9A-F]+): (.*?) \((?:in (.*)|(.*):(\d+))\)")
MEASURE = """
import json, sys, time, leakkit
start = time.perf_counter(); logs = leakkit.load(sys.argv[1], progress=False)
middle = time.perf_counter(); leakkit.triage(logs); end = time.perf_counter()
peak = int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) * 1024
print(json.dumps([middle - start, end - middle, peak, len(logs.findings)]))
"""


def best(*actions: Callable[[], object], repeats: int = 7) -> list[float]:
    """The shortest time of each, taken in turns so that they share whatever else the machine is doing."""
    times: list[list[float]] = [[] for _ in actions]
    for _ in range(repeats):
        for action, taken in zip(actions, times):
            gc.collect()
            start = time.perf_counter()
            action()
            taken.append(time.perf_counter() - start)
    return [min(taken) for taken in times]


def bare_loop(path: Path) -> list[tuple[str, ...]]:
    with path.open() as file:
        return [match.groups() for line in file if (match := FRAME.match(line))]


def write(path: Path, logs: list[Path], size: float) -> Path:
    texts = [lzma.decompress(log.read_bytes()) for log in logs]
    with path.open("wb") as file:
        for pid, text in zip(itertools.count(10_000), itertools.cycle(texts)):
            marker = re.match(rb"==\d+==", text)
            file.write(text.replace(marker[0], b"==%d==" % pid) if marker else text)
            if file.tell() >= size:
                return path
    return path


def valgrind_logs() -> list[Path]:
    return sorted(ROOT.glob("data/cases/cu[bf]*/recorded/*/valgrind.*.xz"))


def versus(name: str, path: Path, peer: str, action: Callable[[], object]) -> None:
    logs = leakkit.load(path, progress=False)
    ours, theirs, triage = best(lambda: leakkit.load(path, progress=False), action, lambda: leakkit.triage(logs))
    print(
        f"{name}, {path.stat().st_size / 1e6:.1f} MB: load {ours:.3f} s, {peer} {theirs:.3f} s, "
        f"{theirs / ours:.1f} times as fast; triage {triage:.3f} s"
    )


def text(folder: Path) -> None:
    one = write(folder / "one.log", [ROOT / "data/sample/cufft_leak.n8.log.xz"], 1)
    many = write(folder / "many.log", valgrind_logs(), 1e8)
    for name, path in (("Valgrind text, one run", one), ("Valgrind text, many runs", many)):
        versus(name, path, "bare loop", lambda path=path: bare_loop(path))


def xml(folder: Path) -> None:
    from ValgrindCI.parse import ValgrindData

    path = write(folder / "one.xml", [ROOT / "tests/data/valgrind/cufft_leak.n8.xml.xz"], 1)
    versus("Valgrind XML, one run", path, "ValgrindCI", lambda: ValgrindData().parse(str(path)))


def large(folder: Path) -> None:
    for name, logs in (
        ("Valgrind", valgrind_logs()),
        ("compute-sanitizer", [ROOT / "tests/data/compute-sanitizer/gemm_fault.log.xz"]),
    ):
        for size in (1e8, 1e9):
            path = write(folder / "large.log", logs, size)
            runs = [json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, path])) for _ in range(3)]
            load, triage, peak, findings = min(runs)
            print(
                f"{name}, {path.stat().st_size / 1e6:,.0f} MB, {findings:,} findings: load {load:.2f} s, "
                f"triage {triage:.2f} s, peak memory {peak / 1e6:,.0f} MB"
            )


def filters(folder: Path) -> None:
    logs = leakkit.load(write(folder / "filters.log", valgrind_logs(), 2.3e8), progress=False)
    controls = leakkit.explore(logs)._filters.controls
    changes = {
        "verdict": "one-time",
        "library": "cuFFT",
        "kind": "still-reachable",
        "text": "cuinit",
        "min_size": "1 kB",
    }
    slowest = 0.0
    for name, value in changes.items():
        steps = (lambda name=name, new=new: setattr(controls[name], "value", new) for new in (value, ""))
        slowest = max(slowest, *best(*steps, repeats=3))
    print(f"Explorer, {len(logs.findings):,} findings: the slowest filter change, with its figure, {slowest:.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (text, xml, large, filters)}
    with tempfile.TemporaryDirectory() as scratch:
        for chosen in sys.argv[1:] or parts:
            parts[chosen](Path(scratch))
