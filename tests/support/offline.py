"""Refuses, and notes, each attempt of Python code to reach or look up another machine.

A test uses `with offline()`. As a copy named sitecustomize.py on PYTHONPATH, this guards every process that starts, and
writes the attempts to the file that OFFLINE_LOG names. So it imports nothing of ours. Native code is not seen.
"""

import ipaddress
import os
import sys
from contextlib import contextmanager

_listeners = []


def _is_local(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "", "localhost")


def _guard(event, arguments):
    if not _listeners:
        return
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if not _is_local(host):
        _listeners[-1](f"{event} {host}")
        raise PermissionError(f"Only this machine may be reached, not {host!r}.")


@contextmanager
def offline():
    """Fails afterwards, since a library may swallow the refusal."""
    attempts = []
    _listeners.append(attempts.append)
    try:
        yield
    finally:
        _listeners.pop()
        assert not attempts, f"The network was used: {attempts}"


def _write(attempt):
    import traceback

    with open(os.environ["OFFLINE_LOG"], "a") as log:  # noqa: PTH123 (pathlib would slow each start)
        print(attempt, *traceback.format_stack(), file=log)


sys.addaudithook(_guard)
if __name__ == "sitecustomize":
    _listeners.append(_write)
