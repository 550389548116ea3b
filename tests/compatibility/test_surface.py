"""Every public name, argument, flag and route of fd154c1 is still there."""

import json

from tests.compatibility.interrupted import FIXTURES
from tests.compatibility.surface import surface


def test_nothing_public_has_gone():
    released, current = json.loads((FIXTURES / "surface.json").read_bytes()), surface()
    assert not released.keys() - current.keys()
    assert not [(name, part) for name, parts in released.items() for part in parts if part not in current[name]]
