"""Install the package beside Xinference in a new environment, use it there and uninstall it.

    python scripts/check_install.py wheel --borrow
    python scripts/check_install.py sdist
    python scripts/check_install.py git --beside torch==2.9.1 transformers==5.0.0

Run it with the development environment's Python. `git` installs the last commit, and the others the working tree.
`--borrow` is the quick way, for CI. It resolves no dependencies, and so cannot show that installing changes one.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import tomllib
import venv
import wave
from importlib.metadata import distribution, distributions
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

from xinference_tts_plugin import catalog
from xinference_tts_plugin.utils.wire import ENGINE

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NAME, PACKAGE = PROJECT["name"], "xinference_tts_plugin"
PIP, UV = [sys.executable, "-m", "pip"], [sys.executable, "-m", "uv", "--system-certs"]  # uv comes with Xinference
MUST_STAY = {"torch", "torchaudio", "torchvision", "transformers", "xinference"}

# These run in the new environment, and print their answer as a last line of JSON.
WHERE = f"""
import importlib.util, json
spec = importlib.util.find_spec("{PACKAGE}")
print(json.dumps(spec and list(spec.submodule_search_locations)))
"""
AUDIO_MODELS = """
import json
from xinference.model import audio

specs = {name: [json.loads(spec.json()) for spec in specs] for name, specs in audio.BUILTIN_AUDIO_MODELS.items()}
print(json.dumps({name: [specs[name], list(audio.AUDIO_ENGINES.get(name, ()))] for name in specs}))
"""
STUDIO = f"""
import httpx, json, sys
from {PACKAGE}.client import Server
from {PACKAGE}.serving.launcher import claimable_port
from {PACKAGE}.studio.app import Studio
from {PACKAGE}.studio.i18n import locales

port = claimable_port("127.0.0.1", 0)  # the studio needs no server to start
with Server(f"http://127.0.0.1:{{port}}") as server, Studio(server, "127.0.0.1", port) as studio:
    config = httpx.get(studio.url + "config").raise_for_status().text
print(json.dumps([name for name in locales() if name in config]))
"""


def require(condition, failure):
    if not condition:
        sys.exit(f"Failed: {failure}")


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    require(result.returncode == 0, f"{' '.join(map(str, command))}\n{result.stdout}{result.stderr}")
    return result


class Environment:
    """A virtual environment whose programs run in an empty folder, cut off from the checkout and the network."""

    def __init__(self, scratch):
        self.prefix, self.folder, guard = scratch / "venv", scratch / "work", scratch / "guard"
        venv.create(self.prefix, symlinks=True)
        self.python = self.prefix / "bin/python"
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": self.prefix}))
        self.folder.mkdir()
        guard.mkdir()
        shutil.copy(ROOT / "tests/support/offline.py", guard / "sitecustomize.py")
        self._attempts = scratch / "attempts.log"
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTHON", "XINFERENCE_", "HF_HUB_OFFLINE")) and not name.lower().endswith("_proxy")
        }
        self._variables = inherited | {
            "PYTHONPATH": str(guard),
            "HF_HUB_CACHE": HF_HUB_CACHE,
            "OFFLINE_LOG": str(self._attempts),
            "XINFERENCE_HOME": str(scratch / "xinference"),
            "XINFERENCE_TTS_CACHE_DIR": str(scratch / "weights"),
        }

    def borrow(self):
        """See this Python's packages, but for ours. They lie outside the environment, where pip changes nothing."""
        ours = {file.parts[0] for file in distribution(NAME).files}
        links = self.prefix.with_name("borrowed")
        links.mkdir()
        for path in Path(sysconfig.get_path("purelib")).iterdir():
            if path.name not in ours:
                (links / path.name).symlink_to(path)
        (self.site / "borrowed.pth").write_text(f"{links}\n")

    def pip(self, *arguments):
        run(*PIP, "--python", self.python, *arguments, cwd=self.folder, env=os.environ | {"PYTHONPATH": ""})

    def run(self, *command):
        try:
            return run(*command, cwd=self.folder, env=self._variables)
        finally:
            require(not self._attempts.exists(), self._attempts.exists() and self._attempts.read_text()[:5000])

    def ask(self, code):
        return json.loads(self.run(self.python, "-c", code).stdout.splitlines()[-1])

    def versions(self):
        return {found.name.lower(): found.version for found in distributions(path=[str(self.site)])}


def sources():
    """The files of the checkout that git does not ignore, without the two links."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout
    return {name for name in listed.split("\0") if (ROOT / name).is_file()}


def build(kind, folder):
    """The address to install from."""
    if kind == "git":
        return "git+" + ROOT.as_uri().replace("://", "://localhost", 1)  # an older pip wants a host
    if kind == "wheel":
        run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
        return next(folder.glob("*.whl")).as_uri()
    run(*UV, "build", "--sdist", "--out-dir", folder, ROOT)
    with tarfile.open(path := next(folder.glob("*.tar.gz"))) as sdist:
        strays = {name.partition("/")[2] for name in sdist.getnames()} - sources() - {"PKG-INFO"}
    require(not strays, f"the sdist holds {sorted(strays)}")
    return path.as_uri()


def check_files(environment):
    [ours] = distributions(name=NAME, path=[str(environment.site)])
    installed = {str(file) for file in ours.files if file.parts[0] != ".." and ".dist-info" not in file.parts[0]}
    expected = {name for name in sources() if name.startswith((f"{PACKAGE}/", f"{PACKAGE}.pth"))}
    expected |= {f"{PACKAGE}/{name}" for name in sources() if name.startswith(("thirdparty/", "locales/"))}
    require(installed == expected, f"missing {sorted(expected - installed)}, stray {sorted(installed - expected)}")
    found = environment.ask(WHERE)
    require(found == [str(environment.site / PACKAGE)], f"the package is imported from {found}")


def check_use(environment, model):
    shutil.copy(ROOT / "examples/demo.py", environment.folder)
    print(environment.run(environment.python, "demo.py", *model).stdout, end="")
    with wave.open(str(environment.folder / "demo.wav")) as speech:
        require(speech.getnframes() > speech.getframerate(), "the demo spoke for under a second")
    listing = environment.run(environment.prefix / "bin/xinference-tts", "models").stdout
    require(all(name in listing for name in catalog.entries()), f"the catalog is incomplete:\n{listing}")
    offered = environment.ask(STUDIO)
    require(offered == sorted(path.stem for path in ROOT.glob("locales/*.json")), f"the studio offers {offered}")


def check_gone(environment, audio_models):
    left = [str(path) for path in environment.prefix.rglob("xinference[-_]tts*")]
    require(not left, f"uninstalling left {left}")
    start = environment.run(environment.python, "-c", "")
    require(not start.stdout + start.stderr, f"Python starts with {start.stdout + start.stderr}")
    now = environment.ask(AUDIO_MODELS)
    require(now and ENGINE not in json.dumps(now), f"Xinference has no audio models, or still has {ENGINE}")
    if audio_models is not None:
        differing = sorted(name for name in now | audio_models if now.get(name) != audio_models.get(name))
        require(not differing, f"Xinference's audio models differ: {differing}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["wheel", "sdist", "git"])
    others = parser.add_mutually_exclusive_group()
    others.add_argument("--borrow", action="store_true", help="use this environment's packages, and download none")
    others.add_argument("--beside", nargs="+", default=[], metavar="REQUIREMENT", help="install these with Xinference")
    parser.add_argument("--model-path", type=Path, help="a Qwen3-TTS CustomVoice folder, to speak in place of Piper")
    arguments = parser.parse_args()

    if arguments.model_path:
        model = ["--model-path", arguments.model_path.absolute()]
    else:
        model = ["--model", "Piper"]
        catalog.download(catalog.find("Piper"))

    with tempfile.TemporaryDirectory(prefix="check-install-") as scratch:
        address = build(arguments.kind, Path(scratch, "dist"))
        environment = Environment(Path(scratch).resolve())
        if arguments.borrow:
            environment.borrow()
        else:
            print("Installing Xinference...", flush=True)
            [xinference] = (line for line in PROJECT["dependencies"] if line.startswith("xinference"))
            run(*UV, "pip", "install", "--python", environment.python, xinference, *arguments.beside, cwd=scratch)
        require(environment.ask(WHERE) is None, "the package can be imported before it is installed")
        audio_models = None if arguments.borrow else environment.ask(AUDIO_MODELS)
        before = environment.versions()

        print(f"Installing from {address}...", flush=True)
        environment.pip("install", "--no-compile", *["--no-deps"] * arguments.borrow, f"{NAME}[piper] @ {address}")
        after = environment.versions()
        changed = {
            name: f"{version} -> {after.get(name)}" for name, version in before.items() if after.get(name) != version
        }
        print(f"New packages: {len(after.keys() - before.keys())}. Changed: {changed or 'none'}.", flush=True)
        require(not MUST_STAY & changed.keys(), f"installing changed {sorted(MUST_STAY & changed.keys())}")
        check_files(environment)
        check_use(environment, model)

        environment.pip("uninstall", "--yes", NAME)
        check_gone(environment, audio_models)
    print(f"The {arguments.kind} install works, uses no network and leaves nothing behind.")


if __name__ == "__main__":
    main()
