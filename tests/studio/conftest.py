"""The studio in headless Chromium, on a real server. Screenshots are left in each test's temporary folder."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.studio.driving import WATCH_CALLS, visit
from xinference_tts_plugin.client import Server
from xinference_tts_plugin.studio.app import Studio

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def remote(server):
    with Server(server.endpoint) as client:
        yield client


@pytest.fixture(scope="module")
def studio(remote, served_piper, served_presets, served_cloner):
    with Studio(remote, "127.0.0.1", None) as running:
        yield running


@pytest.fixture(scope="module")
def browser(chromium):
    """One profile for a file's tests, so that Gradio's scripts are fetched and compiled once."""
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=offline) as running:
        profile = running.new_context(locale="en-US", viewport={"width": 1366, "height": 650}, reduced_motion="reduce")
        profile.set_default_timeout(60_000)
        profile.add_init_script(WATCH_CALLS)
        yield profile


@pytest.fixture
def page(browser, studio):
    """A new visitor's."""
    browser.clear_cookies()
    browser.set_offline(False)
    with browser.new_page() as page:
        asked, faults = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("response", lambda response: response.status in (403, 500) and faults.append(response.url))
        page.on("pageerror", faults.append)
        page.goto(f"{studio.url}theme.css")
        page.evaluate("localStorage.clear()")
        yield visit(page, studio.url)
    assert [url for url in asked if re.match(r"https?://(?!127\.0\.0\.1)", url)] == faults == []
