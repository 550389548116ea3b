"""The public name of the WebSocket client for agents. It loads neither torch nor Xinference."""

from ..client.agent import Connection, Event, connect

__all__ = ["Connection", "Event", "connect"]
