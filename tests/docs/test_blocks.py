"""What holds for every block of the manual, also for one that cannot be run."""

import ast
import json
import re
import subprocess
import tomllib
from importlib.metadata import distribution

import pytest
import yaml

from tests.docs.interface import COMMAND, request_options, spellings
from tests.docs.manual import BLOCKS, ROOT, commands
from xinference_tts_plugin.cli.arguments import PassThroughCommand
from xinference_tts_plugin.serving.xinference import launch

XINFERENCE = distribution("xinference").entry_points.select(group="console_scripts")
PARSERS = {"json": json.loads, "yaml": yaml.safe_load, "toml": tomllib.loads}


def known_flags(program, arguments):
    """None for a program that is neither ours nor Xinference's."""
    if (
        program == "python"
        and arguments[0] == "-m"
        and (module := ROOT / arguments[1].replace(".", "/")).parent != ROOT
    ):
        script = module / "__main__.py" if module.is_dir() else module.with_suffix(".py")
        return {"-m", *re.findall(r'"(--?[a-z][\w-]*)"', script.read_text())}
    if program == "python" and "/" in arguments[0]:
        return set(re.findall(r'"(--?[a-z][\w-]*)"', (ROOT / arguments[0]).read_text()))
    if program != "xinference-tts" and program not in XINFERENCE.names:
        return None

    command = COMMAND if program == "xinference-tts" else XINFERENCE[program].load()
    for word in arguments:
        if hasattr(command, "commands") and not word.startswith("-"):
            assert word in command.commands, f"{program} has no command {word}"
            command = command.commands[word]
    further = request_options() if isinstance(command, PassThroughCommand) else ()
    if command.name == "launch":
        further = [*launch._OPTIONS, "download_hub"]
    passed_on = {f"--{spelling}" for name in further for spelling in (name, name.replace("_", "-"))}
    return passed_on.union(*spellings(command))


def check_shell(script):
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)
    for program, *arguments in commands(script):
        if program == "make":
            targets = re.findall(r"^([a-z]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
            assert {word for word in arguments if "=" not in word} <= set(targets)
        elif (known := known_flags(program.rpartition("/")[2], arguments)) is not None:
            flags = {word.partition("=")[0] for word in arguments if re.fullmatch(r"--?[a-zA-Z]\S*", word)}
            assert not (unknown := flags - known - {"--help"}), f"{program} has no {unknown}"


def check_python(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and not node.level and node.module.startswith("xinference"):
            if node.module.endswith((".pipecat", ".livekit")):  # their frameworks are in another environment
                source = ast.parse((ROOT / f"{node.module.replace('.', '/')}.py").read_bytes())
                assert {alias.name for alias in node.names} <= {getattr(item, "name", None) for item in source.body}
            else:
                exec(ast.unparse(node), {})


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_a_block_parses_and_names_only_what_exists(block):
    assert block.language, "Name the block's language, or `text`."
    python = ast.parse if block.file else check_python  # a page's files may import each other
    ({"sh": check_shell, "python": python} | PARSERS).get(block.language, str)(block.code)


@pytest.mark.parametrize(
    "script",
    [
        "xinference-tts sing",
        "xinference-tts say --sead 1",
        "xinference-tts voices list --seed 1",
        "cat a | A=1 xinference-worker --endpiont x",
        "xinference launch --max-bach 2",
        "python -m benchmarks.compare --round 2",
        "python examples/demo.py --modle Piper",
        "make deno",
    ],
)
def test_a_slip_in_a_command_is_found(script):
    with pytest.raises(AssertionError):
        check_shell(script)
