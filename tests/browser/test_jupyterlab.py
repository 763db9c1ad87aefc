"""The explorer in real Chromium, on a server that `leakkit lab` started."""

import urllib.error
import urllib.request
import zipfile

import pytest
from helpers import FORGET, NASTY_LOG, need, text_of
from jupyterlab_driver import TOKEN, browser, run_all, server
from playwright.sync_api import expect


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    need("chromium")
    with server(tmp_path_factory.mktemp("lab")) as url:
        yield url


def test_the_server_asks_for_its_token(address):
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{address}/api/contents")


def test_from_two_uploads_to_a_report(address, tmp_path):
    expect.set_options(timeout=60_000)
    large = tmp_path / "large.log"  # 100 MB, mostly the program's own output
    large.write_text(("step 7: loss 0.31" + "." * 82 + "\n") * 1_000_000 + text_of(FORGET / "valgrind.n8.log.xz"))
    with browser(height=4500) as page:
        page.goto(f"{address}/?token={TOKEN}")
        run_all(page)
        explorer = page.locator(".lk-explorer")

        def upload(*files):
            with page.expect_file_chooser() as chooser:
                explorer.get_by_role("button", name="Upload logs").click()
            chooser.value.set_files(files)

        def download(name):
            with page.expect_download() as started:
                explorer.get_by_role("button", name=name).click()
            return started.value.path()

        expect(explorer).to_contain_text("inbox is empty")
        upload(FORGET / "valgrind.n2.log.xz", large)
        expect(explorer).to_contain_text("made way for your logs")
        for index, count in enumerate("28"):
            explorer.get_by_placeholder("count").nth(index).fill(count)
            page.keyboard.press("Enter")
        expect(explorer.locator(".lk-answer")).to_have_text("1 leak in your code, 22.5 MB of one-time start-up.")

        explorer.get_by_role("button", name="Details").nth(1).click()
        expect(explorer.locator(".lk-panel")).to_contain_text("The driver takes this once")
        explorer.get_by_label("Library").select_option("cuFFT")
        expect(explorer.locator("b", has_text=" hidden")).to_be_visible()
        explorer.locator(".lk-line", has_text="cufftPlan1d").get_by_role("button", name="Details").click()
        expect(explorer.locator(".lk-panel")).to_contain_text("grows by 58.9 kB per iteration")

        figure = download("Download figure").read_bytes()
        assert figure.startswith(b"\x89PNG\r\n\x1a\n") and figure.endswith(b"IEND\xaeB`\x82") and len(figure) > 20_000
        with zipfile.ZipFile(download("Download report")) as archive:
            assert archive.testzip() is None and archive.read("growth.png").startswith(b"\x89PNG")
            assert archive.read("report.md").startswith(b"# Host memory leak: cufftPlan1d at plans.cu")

        explorer.get_by_role("button", name="Reset filters").click()
        (nasty := tmp_path / "nasty.log").write_text(NASTY_LOG)
        upload(nasty)
        expect(explorer).to_contain_text("$x$a|b```<script>_$y$.c:3")
        expect(explorer.locator("script, mjx-container, .lk-bad")).to_have_count(0)
