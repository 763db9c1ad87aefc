"""One run of a command under a tool: its flags, its time limit, and packing its logs."""

from __future__ import annotations

import contextlib
import lzma
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from leakkit._errors import LeakkitError
from leakkit._loading import load
from leakkit._reading import manifest

FLAGS = {
    "valgrind": ["--leak-check=full", "--show-leak-kinds=all", "--num-callers=50", "--error-limit=no"],
    "compute-sanitizer": ["--leak-check", "full", "--print-limit", "0"],
    # The driver maps memory into the shadow gap, and NVIDIA's libraries keep no frame pointers.
    # log_threads makes a check that finds nothing leave a trace, which tells it from no check at all.
    # Without handle_abort, a forked child's failed assertion leaves none.
    "asan": [
        "detect_leaks=1",
        "protect_shadow_gap=0",
        "fast_unwind_on_malloc=0",
        "malloc_context_size=50",
        "log_threads=1",
        "handle_abort=1",
    ],
    "nvidia-smi": ["--query-gpu=timestamp,index,name,memory.used,memory.total", "--format=csv", "-lms", "100"],
    "stdout": [],
}
_SANITIZERS = re.compile(rb"==Processing thread|==ERROR: |\d: runtime error: ")
_GRACE_SECONDS = 20  # for the tool to write its summary after the program is told to stop


@dataclass
class Job:
    tool: str
    options: list[str]
    folder: Path
    timeout: float
    cwd: str | os.PathLike[str] | None
    env: dict[str, str]
    say: Callable[[str], object]
    version: str | None

    def run(self, words: list[str], entry: dict[str, Any]) -> None:
        stem = self.tool + (".run" if entry["iterations"] is None else f".n{entry['iterations']}")
        flags = self._flags()
        shown = {
            "asan": [f"ASAN_OPTIONS={':'.join(flags)}", *words],
            "nvidia-smi": [self.tool, *flags],
            "stdout": words,
        }
        entry.update(tool_command=shlex.join(shown.get(self.tool, [self.tool, *flags, *words])))
        entry.update(exit_code=None, timed_out=False, logs=[], output=stem + manifest.OUTPUT)
        raw, env = self.folder / f"{stem}.raw", self.env
        pattern = str(raw).replace("%", "%%") + ".%p"
        if self.tool == "valgrind":
            words = [self.tool, *flags, f"--log-file={pattern}", *words]
        elif self.tool == "compute-sanitizer":
            words = [self.tool, *flags, "--log-file", pattern, *words]
        elif self.tool == "asan":
            env = env | {
                name: ":".join(filter(None, [env.get(name), *flags, f'log_path="{raw}"']))
                for name in ("ASAN_OPTIONS", "LSAN_OPTIONS")
            }
        try:
            with (
                (self.folder / entry["output"]).open("wb") as output,
                Path(f"{raw}.0").open("wb") as trace,
                self._sampling(flags, trace),
            ):
                self._wait(words, env, trace if self.tool == "stdout" else output, output, entry)
        finally:
            printed = self.folder / entry["output"]
            # Linked with gcc's UBSan too, the sanitizer ignores log_path once UBSan has spoken.
            if self.tool == "asan" and _SANITIZERS.search(printed.read_bytes()):
                printed.rename(f"{raw}.0")
                printed.touch()
            entry["logs"] = self._pack(stem)
            if not printed.stat().st_size:
                printed.unlink()

    def _flags(self) -> list[str]:
        flags = FLAGS[self.tool]
        if self.tool == "valgrind" and tuple(map(int, (self.version or "0").split("."))) >= (3, 15):
            flags = [*flags, "--show-error-list=yes"]  # each error's count; older versions refuse the flag
        if self.tool == "compute-sanitizer":
            others = re.search(r"--tool[ =](?!memcheck)", " ".join(self.options))
            flags = flags[2:] if others else [*flags, "--track-stream-ordered-races", "all"]
            named = {option.partition("=")[0] for option in self.options}  # it refuses a flag given twice
            flags = [word for pair in zip(flags[::2], flags[1::2]) if pair[0] not in named for word in pair]
        return [*flags, *self.options]

    @contextlib.contextmanager
    def _sampling(self, flags: list[str], trace: IO[bytes]) -> Iterator[None]:
        if self.tool != "nvidia-smi":
            yield
            return
        with subprocess.Popen([self.tool, *flags], stdout=trace, stderr=trace) as sampler:
            try:
                time.sleep(0.5)  # an idle sample first, so that start-up can be told from growth
                yield
            finally:
                sampler.terminate()

    def _wait(
        self, words: list[str], env: dict[str, str], out: IO[bytes], err: IO[bytes], entry: dict[str, Any]
    ) -> None:
        try:
            process = subprocess.Popen(
                words, cwd=self.cwd, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
            )
        except OSError as error:
            raise LeakkitError(f"{words[0]}: cannot run it: {error.strerror}.") from None
        start = time.monotonic()
        try:
            while entry["exit_code"] is None and not entry["timed_out"]:
                try:
                    entry["exit_code"] = process.wait(min(30, max(self.timeout - (time.monotonic() - start), 0)))
                except subprocess.TimeoutExpired:
                    entry["timed_out"] = time.monotonic() - start >= self.timeout
                    self.say(f"  {time.monotonic() - start:.0f} s of at most {self.timeout:g}")
        finally:
            entry["seconds"] = round(time.monotonic() - start, 2)
            if process.poll() is None:
                _stop(process)

    def _pack(self, stem: str) -> list[str]:
        raws = sorted(self.folder.glob(f"{stem}.raw.*"))
        filled = [raw for raw in raws if raw.stat().st_size]  # one for each process
        ending = "csv" if self.tool in ("nvidia-smi", "stdout") else "log"
        names = [f"{stem}{raw.suffix * (len(filled) > 1)}.{ending}.xz" for raw in filled]
        for raw, name in zip(filled, names):
            with raw.open("rb") as plain, lzma.open(self.folder / name, "wb", preset=3) as packed:
                shutil.copyfileobj(plain, packed)
        for raw in raws:
            raw.unlink()
        return names

    def trouble(self, facts: dict[str, Any], entry: dict[str, Any]) -> str | None:
        reported = False
        if entry["exit_code"] and manifest.exits_on_faults(self.tool, entry):
            with contextlib.suppress(LeakkitError):
                reported = not load(*(self.folder / name for name in entry["logs"])).findings.empty
        message = manifest.failure(entry, reported) or manifest.silence(facts, entry)
        output = self.folder / entry["output"]
        tail = output.read_bytes()[-600:].decode(errors="replace").strip() if message and output.exists() else ""
        return f"{message} Its output ends:\n{tail}" if tail else message


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End the program and its children."""
    if os.name != "posix":
        process.kill()
    for how in (signal.SIGTERM, signal.SIGKILL) if os.name == "posix" else ():
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, how)
            process.wait(_GRACE_SECONDS)
    process.wait()
