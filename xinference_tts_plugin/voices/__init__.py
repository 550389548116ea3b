"""Saved and built-in voices, and the aliases for them. Importing this loads no PyTorch."""

from .aliases import Alias
from .library import Directory, Library
from .names import UnknownVoice
from .storage import LibraryError
from .voice import Listing, Voice

__all__ = ["Alias", "Directory", "Library", "LibraryError", "Listing", "UnknownVoice", "Voice"]
