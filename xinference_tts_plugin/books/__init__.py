"""A whole document read aloud, resumably, in this process or through a server. Importing this loads no PyTorch."""

from ..utils.progress import Progress, Stopped
from .assembly import Output
from .documents import Chapter, Document, open_document, read_document
from .narrator import Report, narrate

__all__ = [
    "Chapter",
    "Document",
    "Output",
    "Progress",
    "Report",
    "Stopped",
    "narrate",
    "open_document",
    "read_document",
]
