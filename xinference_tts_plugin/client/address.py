"""The server's URL and the API key, checked alike for HTTP and for the WebSocket."""

import httpx

from ..errors import InvalidRequest


def base_url(endpoint: str, schemes: tuple[str, ...] = ("http", "https")) -> str:
    """The server's root URL. A trailing /v1, as OpenAI's clients take it, is dropped."""
    root = endpoint.rstrip("/").removesuffix("/v1")
    try:
        url = httpx.URL(root)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in schemes or not url.host:
        raise InvalidRequest(f"Invalid endpoint {endpoint!r}. Give an address such as http://127.0.0.1:9997.")
    return root


def authorization(api_key: str | None) -> dict[str, str]:
    if not (key := (api_key or "").strip()):
        return {}
    if not (key.isascii() and key.isprintable()):
        raise InvalidRequest("The API key has characters that no key has. Copy it again.")
    return {"Authorization": f"Bearer {key}"}
