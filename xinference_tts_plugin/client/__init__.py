"""A small client of a Xinference server, whose errors say what to do next."""

from .errors import AccessRefused, DownloadFailed, HungUp, LaunchFailed, ServerError, Unreachable
from .server import Reply, Server

__all__ = ["AccessRefused", "DownloadFailed", "HungUp", "LaunchFailed", "Reply", "Server", "ServerError", "Unreachable"]
