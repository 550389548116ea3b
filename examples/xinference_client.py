"""Speak through a running server with Xinference's own clients: whole, streamed, and several texts at once.

Start the server first, for instance with `xinference-tts serve`. One with authentication needs XINFERENCE_API_KEY.
"""

import argparse
import asyncio
import os
from pathlib import Path

from xinference.client import AsyncClient, Client

API_KEY = os.environ.get("XINFERENCE_API_KEY")


def whole_and_streamed(endpoint, uid, folder):
    model = Client(endpoint, api_key=API_KEY).get_model(uid)
    (folder / "whole.wav").write_bytes(model.speech("This file arrives in one piece.", response_format="wav"))
    with (folder / "streamed.mp3").open("wb") as file:
        for piece in model.speech("This one arrives while it is being made.", stream=True):
            file.write(piece)


async def side_by_side(endpoint, uid, folder):
    """Requests that overlap are batched on the server."""
    client = AsyncClient(endpoint, api_key=API_KEY)
    model = await client.get_model(uid)
    try:
        words = ["north", "south", "east", "west"]
        files = await asyncio.gather(*(model.speech(f"The wind is from the {word}.") for word in words))
        for word, data in zip(words, files, strict=True):
            (folder / f"{word}.mp3").write_bytes(data)
    finally:
        await model.close()
        await client.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--endpoint", default="http://127.0.0.1:9997")
    parser.add_argument("--model", default="Qwen3-TTS-12Hz-0.6B-CustomVoice", help="the uid of a running model")
    parser.add_argument("--folder", type=Path, default=Path(), help="where the files go")
    arguments = parser.parse_args()
    whole_and_streamed(arguments.endpoint, arguments.model, arguments.folder)
    asyncio.run(side_by_side(arguments.endpoint, arguments.model, arguments.folder))
