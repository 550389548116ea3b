"""Errors as HTTP statuses."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse
from loguru import logger
from starlette import exceptions
from starlette.requests import ClientDisconnect

from ...errors import InvalidRequest, ModelLost, Overloaded, summary
from ...utils.body_limit import TooLarge
from ...utils.wire import without_address
from ..xinference import internals
from .access import RunningModel, UnknownModel

_RETRY_SOON = {"Retry-After": "1"}


class ApiError(HTTPException):
    """A class of our own, so that `error_response` does not change the errors of other models."""


async def error_response(request: Request, status: ApiError) -> Response:
    """Xinference's clients show `detail`, and OpenAI's show only `error.message`."""
    client_error = "rate_limit_error" if status.status_code == 429 else "invalid_request_error"
    error = {"message": status.detail, "type": "server_error" if status.status_code >= 500 else client_error}
    return JSONResponse({"detail": status.detail, "error": error}, status.status_code, status.headers)


def api_error(error: Exception) -> HTTPException:
    """An error from a replica keeps its class, but its message starts with the replica's address."""
    if isinstance(error, ClientDisconnect):
        return ApiError(499, "The caller hung up.")
    cause = without_address(str(error)) or type(error).__name__
    if isinstance(error, UnknownModel):
        return ApiError(404, cause)
    if isinstance(error, InvalidRequest):
        return ApiError(413 if isinstance(error, TooLarge) else 400, cause)
    if isinstance(error, Overloaded) or cause.startswith("Rate limit reached"):  # Xinference's `request_limits`
        return ApiError(429, cause, _RETRY_SOON)
    if isinstance(error, ModelLost):  # another replica may be up
        return ApiError(503, cause, _RETRY_SOON)
    if isinstance(error, internals.ModelNotReadyError):
        return ApiError(503, cause, {"Retry-After": "10"})
    return ApiError(500, cause)


@asynccontextmanager
async def as_api_errors(model: RunningModel | None = None) -> AsyncIterator[None]:
    """Raise each error as its status, and report those that are the server's fault. Also a decorator."""
    try:
        yield
    except exceptions.HTTPException:
        raise
    except Exception as error:
        raise await report(error, model) from error


async def report(error: Exception, model: RunningModel | None) -> HTTPException:
    """The error's status. A fault of the server also goes to the log and to the model's events in the web UI."""
    status = api_error(error)
    if status.status_code == 500 or isinstance(error, ModelLost):
        # The traceback stays out of loguru, which would print the caller's text among its variables.
        logger.error("Speech failed: {}", summary(error))
        if model is not None:
            await model.api.report_error(model.uid, str(error))
    return status
