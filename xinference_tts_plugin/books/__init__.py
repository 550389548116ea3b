"""A whole document read aloud, resumably, in this process or through a server. Importing this loads no PyTorch."""

from ..utils.progress import Progress, Stopped
from .narrator import Report, narrate
from .output import Output
from .reading.documents import Chapter, Document, open_document, read_document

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
