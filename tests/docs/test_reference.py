"""The manual names all that is public, and its links lead somewhere."""

import dataclasses
import inspect
import re
from importlib import import_module
from urllib.parse import unquote

import pytest

from tests.docs.interface import SOURCES, leaves, request_options, spellings
from tests.docs.manual import PAGES, ROOT, tokens
from xinference_tts_plugin import catalog
from xinference_tts_plugin.serving.api.routes import ROUTES
from xinference_tts_plugin.serving.xinference import launch
from xinference_tts_plugin.utils import wire

PUBLIC_MODULES = ["", ".agent", ".audio", ".text", ".voices"]
PAGE_OF_COMMAND = {"book": "books.md", "batch": "books.md", "voices": "voices.md", "studio": "studio.md"}
PAGE_OF_COMMAND |= dict.fromkeys(("finetune", "merge"), "training.md")
# Public to the plugin's other layers only.
INTERNAL_MEMBERS = {"role", "load", "check_room", "directory", "checked", "slot"}


def code_in(*names):
    """All that the pages set as code; by default, every page."""
    pages = [ROOT / "docs" / name for name in names] or PAGES
    every = [part for page in pages for token in tokens(page) for part in token.children or [token]]
    return "\n".join(part.content for part in every if part.type in ("fence", "code_block", "code_inline"))


def absent(names, text):
    return sorted(name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text))


def members(kind):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return {name for name in [*vars(kind), *fields] if not name.startswith("_")} - INTERNAL_MEMBERS


@pytest.mark.parametrize("suffix", PUBLIC_MODULES)
def test_every_public_name_is_listed_with_its_members(suffix):
    module = import_module(f"xinference_tts_plugin{suffix}")
    kinds = [kind for name in module.__all__ if inspect.isclass(kind := getattr(module, name))]
    assert not absent(set(module.__all__).union(*map(members, kinds)), code_in("python.md", "agents.md", "voices.md"))


def test_every_argument_of_load_and_every_fact_about_a_model_is_listed():
    from xinference_tts_plugin.pipeline.model import ModelInfo, load

    assert not absent({*inspect.signature(load).parameters, *members(ModelInfo)}, code_in("python.md"))


def test_every_option_is_listed():
    assert {"seed", "gender", "chunk_length", "non_streaming_mode"} <= request_options()
    assert not absent(request_options(), code_in("python.md", "models.md"))
    assert not absent([f"--{name.replace('_', '-')}" for name in launch._OPTIONS], code_in("xinference.md"))


def test_every_model_is_listed():
    assert not absent(catalog.entries(), code_in("models.md"))


@pytest.mark.parametrize(("path", "command"), list(leaves()), ids=[" ".join(path) for path, _ in leaves()])
def test_every_command_is_listed_with_its_flags(path, command):
    text = code_in("cli.md", PAGE_OF_COMMAND.get(path[0], "cli.md"))
    assert not absent(path, text)
    assert not [flags for flags in spellings(command) if len(absent(flags, text)) == len(flags)]


def test_every_route_and_header_is_listed():
    routes = [
        f"{method} {path.removeprefix('/v1/audio')}".format(uid="UID", name="NAME") for method, path, *_ in ROUTES
    ]
    headers = [value for name, value in vars(wire).items() if name.endswith("_HEADER")]
    assert not absent([*routes, *headers, f"POST {wire.SPEECH}"], code_in("xinference.md"))
    assert wire.SOCKET in code_in("agents.md")


def test_the_environment_variables_of_the_code_and_of_the_manual_are_the_same():
    source = "\n".join(path.read_text(encoding="utf-8") for path in SOURCES)
    read = re.findall(r'"(XINFERENCE_TTS_\w+)"', source) + re.findall(r'(?:environ\.get\(|envvar=)"(\w+)"', source)
    assert not absent(set(read), code_in())
    assert not absent(set(re.findall(r"XINFERENCE_TTS_\w+", code_in())), source)


def anchors(page):
    """As GitHub makes them."""
    headings = [tokens(page)[index + 1] for index, token in enumerate(tokens(page)) if token.type == "heading_open"]
    titles = ["".join(part.content for part in heading.children) for heading in headings]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    parts = [part for token in tokens(page) for part in token.children or ()]
    targets = [part.attrs.get("href") or part.attrs.get("src") for part in parts]
    return [unquote(target) for target in targets if target and "://" not in target]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    def resolves(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert not [link for link in links(page) if not resolves(link)]


def test_the_readme_leads_to_every_page_and_the_pages_to_every_example():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(PAGES[0]))
    manual = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert not [path.name for path in ROOT.glob("examples/*.py") if f"examples/{path.name}" not in manual]
