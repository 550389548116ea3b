"""The manual's examples, run in this process and without the network.

Tiny checkpoints stand in for the big models, and the session's server for the one at port 9997.
"""

import ast
import asyncio
import inspect
import io
import os
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import ExitStack, chdir
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.docs.manual import BLOCKS, ROOT, blocks, lines, split_variables
from tests.support.offline import offline
from xinference_tts_plugin import Model, catalog, cli
from xinference_tts_plugin.client import Server
from xinference_tts_plugin.voices import Library, Voice

EXAMPLES = [block for block in BLOCKS if block.language in ("python", "sh") and not (block.not_run or block.file)]
ADDRESS = "127.0.0.1:9997"
NEEDS_SERVER = re.compile(rf"{ADDRESS}|^xinference |examples/(agent|xinference_client)", re.MULTILINE)
ADVICE = "Put <!-- not run: REASON --> above the block, if it cannot be run."
FRAMES = 14  # enough to be a voice's recording; a tiny model would not stop by itself
SPARK_FRAMES = 30

TINY = {
    "CustomVoice": "qwen3-customvoice",
    "Base": "qwen3-base",
    "VoiceDesign": "qwen3-voicedesign",
    "FishSpeech-1.4": "fish-1.4",
    "FishSpeech-1.5": "fish-1.5",
    "FishAudio-S1-mini": "fishaudio-s1",
    "FishAudio-S2-Pro": "fishaudio-s2",
    "Spark-TTS-0.5B": "spark-0.5b",
    "CosyVoice3-0.5B": "cosyvoice3-0.5b",
}


def tiny_kind(name):
    return next((kind for ending, kind in TINY.items() if str(name).endswith(ending)), None)


def write_files(folder, clip):
    """The reader's own files, as the examples name them."""
    for name in ("anna.wav", "anna.m4a", "me.m4a"):
        (folder / name).write_bytes(clip)
    for name in ("note.txt", "note.md", "notes.md", "novel.txt"):
        (folder / name).write_text("We use SQL.")
    (folder / "words.txt").write_text("SQL = sequel")
    with zipfile.ZipFile(folder / "novel.epub", "w") as epub:
        epub.writestr("META-INF/container.xml", '<container><rootfile full-path="book.opf"/></container>')
        epub.writestr("book.opf", '<package><item id="one" href="one.html"/><itemref idref="one"/></package>')
        epub.writestr("one.html", "<html><body><p>The end.</p></body></html>")


class Reader:
    """Does what a reader of the manual would."""

    def __init__(self, checkpoint, server):
        self._checkpoint, self._server = checkpoint, server

    def adapted(self, text):
        text = text.replace("/models/my-voice", str(self._checkpoint("qwen3-base")))
        text = text.replace("my-voice", "manual-voice")  # the server is shared with a test that has this name
        here = self._server.endpoint.removeprefix("http://") if self._server else None
        text = text.replace(ADDRESS, here) if here else text
        strangers = set(re.findall(r"\b(?:https?|wss?)://([^/\s\"']+)", text)) - {here}
        assert not strangers, f"The example would reach {strangers}. {ADVICE}"
        return text

    def python(self, code, name="example"):
        """A literal that starts the comment after an expression is that expression's value."""
        source = self.adapted(code)
        module = ast.parse(source)
        for index, node in enumerate(module.body):
            comment = source.splitlines()[node.end_lineno - 1].encode()[node.end_col_offset :].decode()
            if isinstance(node, ast.Expr) and (value := re.match(r'\s*# ("[^"]*"|\[.*\])', comment)):
                actual = ast.unparse(node)
                module.body[index] = ast.parse(f"assert (_ := {actual}) == {value[1]}, _").body[0]
        result = eval(compile(module, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {"__name__": "__main__"})
        if inspect.iscoroutine(result):
            asyncio.run(result)

    def sh(self, script):
        for words in lines(self.adapted(script)):
            variables, words = split_variables(words)
            given = b""
            if words[-2:-1] == ["<"]:
                words, given = words[:-2], Path(words[-1]).read_bytes()
            assert not {"|", "||", "&&", "&", ";", "<", ">", "("} & set(words), f"This needs a shell. {ADVICE}"
            with patch.dict(os.environ, variables), patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(given))):
                try:
                    self._command(words)
                except SystemExit as exit:
                    assert not exit.code, words
            if "-o" in words and "--per-chapter" not in words:
                assert Path(words[words.index("-o") + 1]).stat().st_size

    def _command(self, words):
        match words:
            case ["xinference-tts", command, *_] if command not in ("serve", "studio"):
                with patch.object(sys, "argv", words):
                    cli.main()
            case ["xinference", command, *arguments]:
                from xinference.deploy.cmdline import cli as xinference

                if command == "launch" and (kind := tiny_kind(arguments[arguments.index("--model-name") + 1])):
                    arguments += ["--model-path", str(self._checkpoint(kind))]
                xinference.commands[command]([*arguments, "--endpoint", self._server.endpoint])
            case ["python", script, *_] if script.startswith("examples/") and script != "examples/demo.py":
                with patch.object(sys, "argv", words[1:]):
                    self.python((ROOT / script).read_text(), script)
            case ["curl", *arguments] if self._server and self._server.endpoint in " ".join(arguments):
                curl = subprocess.run(
                    ["curl", "-sS", "--fail-with-body", "--noproxy", "*", *arguments], capture_output=True
                )
                assert curl.returncode == 0, curl.stdout + curl.stderr
            case _:
                pytest.fail(f"Cannot run {words}. {ADVICE}")


@pytest.fixture(scope="module")
def small_models(checkpoint):
    """A name of the catalog loads a tiny checkpoint, which says little. Piper is itself, from the hub's cache."""
    catalog.download(catalog.find("Piper"))
    open_family, start = catalog.open_family, Model.start
    open_piper = cache(open_family)

    def open_small(name, *arguments):
        kind = tiny_kind(name)
        return (name, open_family(checkpoint(kind))[1]) if kind else open_piper(name, *arguments)

    def start_briefly(model, text, options, **rest):
        if tiny_kind(model._name) and not options.get("max_new_tokens"):
            options = {**options, "max_new_tokens": SPARK_FRAMES if "Spark" in model._name else FRAMES}
        return start(model, text, options, **rest)

    with patch.object(catalog, "open_family", open_small), patch.object(Model, "start", start_briefly):
        yield


def restore_later(server, cleanups):
    """Other tests share the server, so what an example adds to it has to go."""
    client, remote = server.client, cleanups.enter_context(Server(server.endpoint))

    def registered():
        return {model["model_name"] for model in client.list_model_registrations("audio")}

    def remove_new(listing, remove):
        before = listing()
        cleanups.callback(lambda: [remove(name) for name in listing() - before])

    remove_new(registered, lambda name: client.unregister_model("audio", name))
    remove_new(lambda: set(client.list_models()), client.terminate_model)
    remove_new(lambda: {voice["name"] for voice in remote.voices()}, remote.delete_voice)


@pytest.mark.server
@pytest.mark.download
@pytest.mark.xdist_group("server")
@pytest.mark.parametrize("block", EXAMPLES, ids=str)
def test_an_example_runs(block, request, small_models, checkpoint, clip, tmp_path):
    if "curl" in block.code and not shutil.which("curl"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("This example needs `curl` on the PATH.")
    with ExitStack() as cleanups:
        server = None
        if NEEDS_SERVER.search(block.code):
            server = request.getfixturevalue("server")
            request.getfixturevalue("served_piper")
            restore_later(server, cleanups)
        cleanups.enter_context(patch.dict(os.environ, XINFERENCE_TTS_HOME=str(tmp_path / "home")))
        cleanups.enter_context(chdir(tmp_path))

        reader = Reader(checkpoint, server)
        write_files(tmp_path, clip)
        if "anna" in block.code and "anna." not in block.code:  # it uses the voice that another example saves
            Library().add(Voice("anna", clip, transcript="Hello."))
        for file in blocks(block.page):
            if file.file:
                Path(reader.adapted(file.file)).write_text(reader.adapted(file.code))
        with offline():
            getattr(reader, block.language)(block.code)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", '"a".upper()  # "a"'),
        ("sh", "xinference-tts say --model Piper"),
        ("sh", "xinference-tts book novel.txt --model Piper --endpoint http://gpu-box:9997"),
        ("sh", "make demo"),
    ],
)
def test_a_wrong_or_impossible_example_fails(checkpoint, language, code):
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        getattr(Reader(checkpoint, None), language)(code)
