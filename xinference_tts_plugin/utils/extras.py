"""The optional packages."""

from importlib.util import find_spec

# The modules of an extra, unless it has only the one of its own name.
EXTRAS = {
    "align": ("torchaudio",),
    "train": ("peft", "accelerate"),
    "openvino": ("openvino", "onnx", "onnxscript"),
    "tensorrt": ("tensorrt", "onnx", "onnxscript"),
}


def missing_extra(user: str, extra: str) -> str | None:
    """The message that `user` needs this extra, unless it is installed."""
    absent = [module for module in EXTRAS.get(extra, (extra,)) if find_spec(module) is None]
    if not absent:
        return None
    advice = f'Run pip install ".[{extra}]" in a clone of xinference-tts-plugin.'
    return f"{user} needs the optional '{extra}' extra, as {absent[0]} is missing. {advice}"
