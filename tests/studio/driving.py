"""What a visitor does."""

from pathlib import Path

from playwright.sync_api import expect

from xinference_tts_plugin.studio.i18n import Translator

SENTENCE = "The quick brown fox jumps over the lazy dog."
MARKUP = "<img src=x onerror=alert(1)> **bold** ${1+1} {{x}}"

# Counts Gradio's calls that have no answer yet. While `window.held` is a promise, their answers wait for it.
# `window.latency` delays each of the page's calls in both directions, and `window.unsent` holds Gradio's back.
WATCH_CALLS = """{
  const fetch = window.fetch;
  const travel = () => new Promise((resolve) => setTimeout(resolve, window.latency ?? 0));
  window.calls = 0;
  window.fetch = async (url, ...rest) => {
    const isEvent = String(url).includes("/run/");
    if (!isEvent && !String(url).includes("/studio/view")) return fetch(url, ...rest);
    window.calls += isEvent;
    try {
      await Promise.all([travel(), isEvent && window.unsent]);
      const response = await fetch(url, ...rest);
      await response.clone().text();
      await Promise.all([travel(), isEvent && window.held]);
      return response;
    } finally {
      window.calls -= isEvent;
    }
  };
}"""
# Gradio sends and applies its events between frames.
QUIET = """async () => {
  const isBusy = () => calls || !window.studio?.revisions[studio.page];
  for (let calm = 0; calm < 10; calm = isBusy() ? 0 : calm + 1) await new Promise(requestAnimationFrame);
  return true;
}"""


def visit(page, url):
    page.goto(url)
    settle(page)
    return page


def settle(page):
    page.wait_for_function(QUIET)


def hold(page, what):
    """Until `release()` in the page."""
    page.evaluate(f"() => {{ {what} = new Promise((resolve) => (release = resolve)) }}")


def field(page, name):
    return page.locator(f"#{name}").locator("input, textarea").first


def pick(page, menu, option):
    field(page, menu).click()
    page.get_by_role("option", name=option, exact=True).click()


def choose(page, menu, option):
    pick(page, menu, option)
    settle(page)


def open_tab(page, key, locale="en_US"):
    page.get_by_role("tab", name=Translator(locale)(key), exact=True).click()
    settle(page)


def upload(page, area, files, media_type="application/octet-stream"):
    chosen = [{"name": name, "mimeType": media_type, "buffer": content} for name, content in files.items()]
    page.locator(f"#{area} input[type=file]").first.set_input_files(chosen)


def says(page, text, place="notice", **options):
    """The message must be in view, wherever the page is scrolled to."""
    expect(page.locator(f"#{place}")).to_contain_text(text, **options)
    expect(page.locator(f"#{place}")).to_be_in_viewport(ratio=1)


def downloaded(page, link):
    with page.expect_download() as download:
        link.click()
    return Path(download.value.path()).read_bytes()
