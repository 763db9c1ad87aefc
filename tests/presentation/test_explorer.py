import base64
import datetime
import io
import re
import zipfile

import ipywidgets as w
import pytest
from helpers import CASES, DATA, FORGET, LOST, MAIN, NASTY_LOG, SAMPLE, loss, rows, valgrind

import leakkit


def walk(widget):
    if getattr(widget, "layout", None) is None or widget.layout.display != "none":
        yield widget
        for child in getattr(widget, "children", ()):
            yield from walk(child)


def find(explorer, description, index=0):
    return [each for each in walk(explorer) if getattr(each, "description", "").startswith(description)][index]


def shown(explorer):
    return " ".join(each.value for each in walk(explorer) if isinstance(each, w.HTML))


def upload(explorer, files):
    now = datetime.datetime.now(datetime.UTC)
    values = [
        {"name": name, "type": "", "size": len(data), "last_modified": now, "content": memoryview(data)}
        for name, data in files
    ]
    find(explorer, "Upload").value = values


def download(explorer, what):
    find(explorer, f"Download {what}").click()
    return base64.b64decode(re.search(r'download="[^"]+" href="data:[^,]+,([^"]*)"', shown(explorer))[1])


@pytest.fixture(scope="module")
def mixed():
    return leakkit.load(SAMPLE, DATA / "compute-sanitizer/pool_use_after_free.cuda13.0.log")


@pytest.mark.parametrize(
    ("label", "value", "count"),
    [
        ("Verdict", "error", 34),
        ("Owner", "user", 102),
        ("Kind", "api-error", 2),
        ("Run", 0, 1491),
        ("Library", "cuFFT", 69),
        ("Call", "cufftPlan1d", 68),
        ("Memory", "device", 32),
        ("At least", "1 MB", 1413 + 34),
        ("Frame has", "READ_first", 32),
        ("Frame has", "(.*", 0),
    ],
)
def test_each_filter_and_the_reset(mixed, label, value, count):
    explorer = leakkit.explore(mixed)
    figure = explorer._outputs.image.value
    find(explorer, label).value = value
    assert len(explorer.findings) == explorer.causes["findings"].sum() == count
    assert f"{1525 - count:,} hidden" in shown(explorer) and explorer._outputs.image.value != figure
    find(explorer, "Reset").click()
    assert len(explorer.findings) == 1525


def test_a_cause_shows_the_size_of_what_passes_the_filter(forget):
    explorer = leakkit.explore(forget, filters={"api": "cufftPlan1d"})
    sizes = [size for _, size, _ in explorer.causes["growth"][0]]
    assert explorer.causes["bytes"].tolist() == [sizes[2]]
    find(explorer, "Run").value = 0
    assert explorer.causes["bytes"].tolist() == [sizes[0]]


def test_logs_come_in_by_upload_paste_path_and_inbox(tmp_path):
    (tmp_path / "in.log").write_text(valgrind(loss(3, 3, LOST, MAIN)))
    explorer = leakkit.explore(inbox=tmp_path)
    upload(explorer, [("run.log", valgrind(loss(1, 1, LOST, MAIN)).encode())])
    upload(explorer, [("run.log", valgrind(loss(2, 2, LOST, MAIN)).encode()), ("notes.txt", b"hello")])
    for _ in range(2):
        find(explorer, "Load the inbox").click()
    find(explorer, "Paste").click()
    explorer._inputs.paste.value = valgrind(loss(4, 4, LOST, MAIN))
    find(explorer, "Add pasted").click()
    explorer._inputs.path.value = str(DATA / "traces/stream_leak.csv")
    find(explorer, "Add path").click()
    assert explorer.findings["bytes"].tolist() == [1, 2, 3, 4] and explorer.logs.runs["source"].is_unique
    assert "notes.txt: no output" in shown(explorer) and "Memory grows by" in shown(explorer)
    find(explorer, "Remove").click()
    for index in range(3):
        find(explorer, "Iterations", index).value = str(index + 2)
    assert rows(explorer.causes, "bytes", "bytes_per_iteration") == [(4, 1)]
    assert "4 bytes in 4 blocks" in explorer.logs.lines(explorer.findings["finding_id"].iloc[-1])


def test_the_sample_makes_way_for_the_users_logs(tmp_path):
    explorer = leakkit.explore(leakkit.inbox(tmp_path))
    assert "inbox is empty" in shown(explorer)
    upload(explorer, [("run.log", valgrind(loss(1, 1, LOST, MAIN)).encode())])
    assert len(explorer.findings) == 1 and "inbox is empty" not in shown(explorer)


def test_the_users_labelled_logs_stay_and_a_later_fork_keeps_its_parent():
    text = valgrind(loss(1, 1, LOST, MAIN))
    explorer = leakkit.explore(leakkit.loads(text, label="nightly"))
    upload(explorer, [("run.log", (text + "".join(text.replace("=7=", "=8=").splitlines(True)[2:])).encode())])
    assert rows(explorer.logs.runs, "label", "forked_from") == [("nightly", None), (None, None), (None, 1)]


def test_a_trace_alone_is_taken():
    explorer = leakkit.explore()
    upload(explorer, [("trace.csv", (DATA / "traces/stream_leak.csv").read_bytes())])
    assert "1 trace with growing memory" in shown(explorer)
    assert "trace.png" in zipfile.ZipFile(io.BytesIO(download(explorer, "report"))).namelist()


def test_the_chosen_cause_and_the_tick_box(forget):
    explorer = leakkit.explore(forget, sources="nowhere")
    assert "No source for plans.cu" in shown(explorer)
    assert re.search(r"\?\?\? x \d+  in libcuda", shown(explorer)) and "<mark>&gt; main" in shown(explorer)
    find(explorer, "Source folder").value = str(CASES)
    assert re.search(r"<mark> +\d+ +CHECK\(cufftPlan1d", shown(explorer))
    find(explorer, "I do call cufftDestroy here").value = True
    assert explorer.causes["owner"][0] == "vendor" and "1 leak in NVIDIA" in shown(explorer)
    find(explorer, "I do call").value = False
    assert explorer.causes["owner"][0] == "user"
    find(explorer, "Details", 1).click()
    assert "The driver takes this once" in shown(explorer)


def test_downloads_follow_the_filters():
    explorer = leakkit.explore(leakkit.load(FORGET / "*n8*"))
    assert b"fun:cuInit" in download(explorer, "suppressions")
    find(explorer, "Verdict").value = "suspect"
    assert download(explorer, "figure").startswith(b"\x89PNG") and download(explorer, "CSV").count(b"\n") == 2
    assert b"{" not in download(explorer, "suppressions")


def test_failures_show_in_words(mixed, monkeypatch, caplog):
    explorer = leakkit.explore(mixed)
    upload(explorer, [("a.log", b"")])
    assert "a.log: the file is empty" in shown(explorer) and len(explorer.findings) == 1525
    find(explorer, "Iterations").value = "many"
    assert "is not a count" in shown(explorer)
    find(explorer, "At least").value = "big"
    assert "is not a size" in shown(explorer)
    monkeypatch.setattr(leakkit.plots, "causes", lambda _: 1 / 0)
    find(explorer, "Reset").click()
    assert "ZeroDivisionError" in shown(explorer) and caplog.records
    caplog.records.clear()


def test_symbols_stay_text():
    logs = leakkit.loads(NASTY_LOG)
    for page in (shown(leakkit.explore(logs)), leakkit.summary(logs)._repr_html_()):
        assert "&lt;script&gt;" in page and "<script" not in page and "$x$" not in page
