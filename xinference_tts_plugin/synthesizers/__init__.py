"""One interface to a model in this process or on a server, for books and benchmarks. It loads no PyTorch."""

from .base import Synthesizer
from .local import LocalSynthesizer
from .served import ServedSynthesizer

__all__ = ["LocalSynthesizer", "ServedSynthesizer", "Synthesizer"]
