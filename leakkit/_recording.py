"""`record`: runs a command under a checker, once per count, and keeps the logs with how they were made."""

from __future__ import annotations

import contextlib
import datetime
import lzma
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from leakkit._errors import LeakkitError
from leakkit._knowledge import as_tuple
from leakkit._loading import Progress, load
from leakkit._logs import Logs
from leakkit._reading import manifest

_FLAGS = {
    "valgrind": ["--leak-check=full", "--show-leak-kinds=all", "--num-callers=50", "--error-limit=no"],
    "compute-sanitizer": ["--leak-check", "full", "--print-limit", "0"],
    # The driver maps memory into the shadow gap, and NVIDIA's libraries keep no frame pointers.
    # log_threads makes a check that finds nothing leave a trace, which tells it from no check at all.
    "asan": ["protect_shadow_gap=0", "fast_unwind_on_malloc=0", "malloc_context_size=50", "log_threads=1"],
    "nvidia-smi": ["--query-gpu=timestamp,index,name,memory.used,memory.total", "--format=csv", "-lms", "100"],
    "stdout": [],
}
TOOLS = tuple(_FLAGS)
_INSTALL = {
    "valgrind": "Install it with your package manager, such as: apt install valgrind",
    "compute-sanitizer": "It comes with the CUDA toolkit; add /usr/local/cuda/bin to PATH",
    "nvidia-smi": "It comes with NVIDIA's driver, except on Jetson and DRIVE boards",
}
_GRACE_SECONDS = 20  # for the tool to write its summary after the program is told to stop


def record(
    command: Sequence[str | os.PathLike[str]],
    tool: str = "valgrind",
    iterations: Iterable[int] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    options: Iterable[str] = (),
    timeout: float = 600,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    label: str | None = None,
    overwrite: bool = False,
    progress: Progress = True,
) -> Logs:
    """Run `command`, a list of words, under `tool`, once for each count, with `{n}` replaced by the count.

    tool: valgrind, compute-sanitizer, asan (the program is built with -fsanitize=address), nvidia-smi, or stdout
        (the program prints a memory trace itself). The last two fill `logs.traces`.
    out: the folder for the logs; by default a new one under recordings/. `load(out)` knows the counts later.
    options: more flags for the tool, or `name=value` settings for asan.
    timeout: seconds for each run.
    env: variables to add to the environment.
    overwrite: replace an earlier recording in `out`. No other file is ever replaced.

    A program that fails or runs out of time raises LeakkitError; the logs until then stay in the folder.
    """
    words, counts = _check(command, tool, iterations, cwd)
    if not timeout > 0:
        raise LeakkitError(f"timeout must be more than 0 seconds, not {timeout}.")
    folder = _prepare(Path(out or f"recordings/{tool}-{datetime.datetime.now():%Y%m%d-%H%M%S}"), tool, overwrite)
    say = progress if callable(progress) else _print if progress else len
    job = _Job(tool, list(as_tuple(options)), folder.resolve(), timeout, cwd, {**os.environ, **(env or {})}, say)
    facts = {"tool": tool, "label": label, **_environment(tool)}
    entries: list[dict[str, Any]] = []
    for position, count in enumerate(counts, 1):
        filled = [word.replace("{n}", str(count)) for word in words] if count is not None else words
        say(f"[{position}/{len(counts)}] {tool}: {shlex.join(filled)}")
        entries.append({"iterations": count, "command": shlex.join(filled)})
        try:
            job.run(filled, entries[-1])
        finally:
            manifest.write(folder, facts, entries)
        if trouble := job.trouble(facts, entries[-1]):
            raise LeakkitError(
                f"`{shlex.join(filled)}` under {tool}: {trouble}\nWhat was recorded is in {folder}, and can be loaded."
            )
    return load(folder, progress=progress)


def _print(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _check(command: Any, tool: str, iterations: Iterable[int] | None, cwd: Any) -> tuple[list[str], list[int | None]]:
    if tool not in _FLAGS:
        raise LeakkitError(f"Unknown tool {tool!r}. The tools are {', '.join(_FLAGS)}.")
    if isinstance(command, str | os.PathLike) or not command:
        raise LeakkitError('Give the command as a list of words, such as ["./app", "{n}"]. No shell is used.')
    words = list(as_tuple(command))
    counts: list[Any] = list(iterations) if isinstance(iterations, Iterable) else [iterations]
    varies = any("{n}" in word for word in words)
    if counts != [None] and not (counts and all(hasattr(n, "__index__") and n >= 0 for n in counts)):
        raise LeakkitError(f"iterations must be whole numbers, such as [2, 8, 32], not {iterations!r}.")
    if len(set(counts)) < len(counts):
        raise LeakkitError(f"iterations holds a count twice: {counts}.")
    if varies == (counts == [None]) and (varies or len(counts) > 1):
        raise LeakkitError(
            "Counts and {n} go together: put {n} in the command where the count goes, and give iterations."
        )
    if tool in _INSTALL and not shutil.which(tool):
        raise LeakkitError(f"{tool} was not found on PATH. {_INSTALL[tool]}.")
    if cwd and not Path(cwd).is_dir():
        raise LeakkitError(f"{cwd}: no such folder to run the command in.")
    if "{n}" not in words[0] and not shutil.which(
        Path(cwd or ".").resolve() / words[0] if "/" in words[0] else words[0]
    ):
        hint = f" Did you mean ./{words[0]}?" if "/" not in words[0] and Path(cwd or ".", words[0]).exists() else ""
        raise LeakkitError(f"{words[0]}: no such program, or it is not executable.{hint}")
    return words, [None if count is None else int(count) for count in counts]


def _prepare(folder: Path, tool: str, overwrite: bool) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / manifest.NAME).exists():
            if not overwrite:
                raise LeakkitError(
                    f"{folder} already holds a recording. Choose another folder, or ask to overwrite it."
                )
            for name in manifest.files(manifest.parse((folder / manifest.NAME).read_bytes())):
                (folder / Path(name).name).unlink(missing_ok=True)
        if taken := next(folder.glob(f"{tool}.*"), None):
            raise LeakkitError(f"{taken} could be overwritten. Choose another folder.")
    except OSError as error:
        raise LeakkitError(f"{folder}: cannot record there: {error.strerror}.") from None
    return folder


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout


def _environment(tool: str) -> dict[str, str | None]:
    gpus = _output("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader").splitlines()
    names, drivers = zip(*(line.rpartition(", ")[::2] for line in gpus)) if gpus else ((), ())
    version = re.search(
        r"(?:-|Version |version\s+: )(\d+(?:\.\d+)+)", _output(tool, "--version") if tool in _INSTALL else ""
    )
    cuda = re.search(r"release (\d+\.\d+)", _output("nvcc", "--version")) if gpus else None
    system = platform.system()
    with contextlib.suppress(OSError, KeyError):
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return {
        "tool_version": version[1] if version else None,
        "date": datetime.date.today().isoformat(),
        "system": f"{system}, {platform.machine()}",
        "gpu": ", ".join(dict.fromkeys(names)) or None,
        "cuda": cuda[1] if cuda else None,
        "driver": drivers[0] if drivers else None,
    }


@dataclass
class _Job:
    tool: str
    options: list[str]
    folder: Path
    timeout: float
    cwd: str | os.PathLike[str] | None
    env: dict[str, str]
    say: Callable[[str], object]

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
                name: ":".join(filter(None, [env.get(name), *settings, f'log_path="{raw}"']))
                for name, settings in (("ASAN_OPTIONS", flags[:3] + flags[4:]), ("LSAN_OPTIONS", flags[1:]))
            }
        try:
            with (self.folder / entry["output"]).open("wb") as output, Path(f"{raw}.0").open("wb") as trace:
                with self._sampling(flags, trace):
                    self._wait(words, env, trace if self.tool == "stdout" else output, output, entry)
        finally:
            entry["logs"] = self._pack(stem)
            if not (self.folder / entry["output"]).stat().st_size:
                (self.folder / entry["output"]).unlink()

    def _flags(self) -> list[str]:
        flags = _FLAGS[self.tool]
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
        if self.tool == "asan" and entry["exit_code"]:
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
