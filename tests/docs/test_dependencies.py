"""What pyproject.toml asks for is what the package imports."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.docs.interface import SOURCES
from tests.docs.manual import ROOT

# PyTorch's CUDA builds bring the release of Triton that fits them, and no other build needs it.
UNDECLARED = {"xinference_tts_plugin", "triton", *sys.stdlib_module_names}


def canonical(requirement):
    return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0].lower())


def test_every_imported_package_is_declared_and_every_declared_one_is_imported():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for extra, lines in project["optional-dependencies"].items() if extra != "dev" for line in lines]
    declared = set(map(canonical, project["dependencies"] + extras))

    nodes = [node for path in SOURCES for node in ast.walk(ast.parse(path.read_bytes()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    elsewhere = {"tensorrt": ["tensorrt"], "livekit": ["livekit-agents"], "pipecat": ["pipecat-ai"]}
    installed = elsewhere | packages_distributions()
    tops = {module.partition(".")[0] for module in modules} - UNDECLARED
    providers = {top: set(map(canonical, installed.get(top, ()))) for top in tops}

    assert not [top for top, names in providers.items() if not names & declared]
    assert declared.difference(*providers.values()) == {"onnxscript"}  # which torch.onnx.export needs
