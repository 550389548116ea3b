"""The transformers and codecs as OpenVINO networks, for Intel's graphics and NPUs. It needs the `openvino` extra."""

import sys
from importlib import import_module

# Importing OpenVINO's model converter, which we do not use, reports to Intel. Without it the import goes on.
if "openvino" not in sys.modules:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    try:
        import_module("openvino")
    finally:
        del sys.modules["openvino.tools.ovc"]
