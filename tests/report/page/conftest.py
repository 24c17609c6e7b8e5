"""A real browser. Every test that uses it also fails on a console error or a request."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from orchestrator.report.page.document import document, save


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def shown(browser, tmp_path):
    context = browser.new_context(offline=True, timezone_id="Asia/Tokyo")
    page, file = context.new_page(), tmp_path / "report.html"
    faults, requests = [], set()
    page.set_default_timeout(120_000)  # only for a hang: a busy machine takes over 20 s to draw
    page.on("console", lambda said: said.type in ("error", "warning") and faults.append(said.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    context.on("request", lambda request: requests.add(request.url))

    def show(data, width=1280):
        save(document(data), file)
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(file.as_uri())
        assert faults == []
        return page

    yield show
    context.close()
    assert faults == [] and requests == {file.as_uri()}
