"""The client's errors, and which one each HTTP status becomes."""

import re

import httpx

from ..errors import InvalidRequest, Overloaded, SpeechError, SynthesisFailed
from ..utils.wire import without_address

_DOWNLOAD_FAILURE = re.compile("(Failed to|Could not) download")  # in Xinference's words or the catalog's


class ServerError(SpeechError):
    """The server did not start, cannot be reached or will not serve this caller."""


class Unreachable(ServerError):
    """Nothing answered at the address."""


class AccessRefused(ServerError):
    """The key is missing or wrong, or does not allow this."""


class LaunchFailed(ServerError):
    """The server could not launch a model."""


class DownloadFailed(LaunchFailed):
    """The hub refused a model or could not be reached."""


class HungUp(SpeechError):
    """A stream was closed before it had opened."""


def refusal(endpoint: str, response: httpx.Response) -> SpeechError:
    status = response.status_code
    detail = _detail(response)
    if status in (401, 403):
        return AccessRefused(
            f"{endpoint} refused access ({detail}). Give an API key or a login's token that may do this."
        )
    if status == 429:
        return Overloaded(detail)
    if status in (400, 404, 413, 422):
        return InvalidRequest(detail)
    return (SynthesisFailed if status == 500 else ServerError)(f"{endpoint} answered {status}: {detail}")


def launch_error(name: str, cause: str) -> LaunchFailed:
    kind = DownloadFailed if _DOWNLOAD_FAILURE.search(cause) else LaunchFailed
    return kind(f"Could not launch {name}: {without_address(cause).strip()}")


def cause_of(error: Exception) -> str:
    return str(error) or type(error).__name__


def _detail(response: httpx.Response) -> str:
    try:
        return without_address(str(response.json()["detail"]))
    except (KeyError, TypeError, ValueError):
        return response.reason_phrase
