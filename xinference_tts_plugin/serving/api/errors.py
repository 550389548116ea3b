"""Errors as HTTP statuses."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse
from loguru import logger
from starlette import exceptions
from starlette.requests import ClientDisconnect
from xinference.core.exceptions import ModelNotReadyError

from ...errors import InvalidRequest, ModelLost, Overloaded, summary
from ...utils.wire import without_address
from .access import Served

_RETRY_SOON = {"Retry-After": "1"}


class NotFound(InvalidRequest):
    """What the path names does not exist."""


class Status(HTTPException):
    """One of ours, which leaves the shape of other models' errors alone."""


async def error_response(request: Request, status: Status) -> Response:
    """Xinference's clients show `detail`, and OpenAI's show only `error.message`."""
    kind = "server_error" if status.status_code >= 500 else "invalid_request_error"
    error = {"message": status.detail, "type": "rate_limit_error" if status.status_code == 429 else kind}
    return JSONResponse({"detail": status.detail, "error": error}, status.status_code, status.headers)


def status_of(error: Exception) -> HTTPException:
    """An error keeps its class on the way from a replica, and gains the replica's address."""
    if isinstance(error, ClientDisconnect):
        return Status(499, "The caller hung up.")
    cause = without_address(str(error)) or type(error).__name__
    if isinstance(error, InvalidRequest):
        return Status(404 if isinstance(error, NotFound) else 400, cause)
    if isinstance(error, Overloaded) or cause.startswith("Rate limit reached"):  # Xinference's `request_limits`
        return Status(429, cause, _RETRY_SOON)
    if isinstance(error, ModelLost):  # another replica may be up
        return Status(503, cause, _RETRY_SOON)
    if isinstance(error, ModelNotReadyError):
        return Status(503, cause, {"Retry-After": "10"})
    return Status(500, cause)


@asynccontextmanager
async def as_statuses(model: Served | None = None) -> AsyncIterator[None]:
    """Raise each error as its status, and record those that are the server's fault."""
    try:
        yield
    except exceptions.HTTPException:
        raise
    except Exception as error:
        raise await recorded(error, model) from error


async def recorded(error: Exception, model: Served | None) -> HTTPException:
    """The error's status, once the log and the model's events have it if it is the server's fault."""
    status = status_of(error)
    if status.status_code == 500 or isinstance(error, ModelLost):
        # The traceback stays out of loguru, which would print the caller's text among its variables.
        logger.error("Speech failed: {}", summary(error))
        if model is not None:
            await model.report(error)
    return status
