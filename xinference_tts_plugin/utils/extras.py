"""The optional packages."""

from importlib.util import find_spec

# The modules of an extra, where they are more than the one of its name.
EXTRAS = {
    "openvino": ("openvino", "onnx", "onnxscript"),
    "tensorrt": ("tensorrt", "onnx", "onnxscript"),
}


def missing_extra(user: str, extra: str) -> str | None:
    """The message that `user` needs this extra, unless it is installed."""
    if all(map(find_spec, EXTRAS.get(extra, (extra,)))):
        return None
    advice = f'Run pip install ".[{extra}]" in a clone of xinference-tts-plugin.'
    return f"{user} needs the optional '{extra}' extra. {advice}"
