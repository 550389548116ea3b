"""What a listener has heard of a turn, given how much of its audio was played."""

from typing import Any

from ...audio.subtitles import Cue
from ...utils.wire import through_closing
from ..replica.messages import AudioChunk


class Transcript:
    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._cues: dict[float, Cue] = {}  # by their starts. Each is replaced as more becomes known
        self._ends: dict[float, float] = {}
        self._is_complete = False

    def add(self, chunk: AudioChunk) -> None:
        self._cues |= {cue.start: cue for cue in (*chunk.begun, *chunk.cues)}
        self._ends |= {segment["start"]: segment["end"] for segment in chunk.segments}
        self._is_complete = chunk.last

    def heard(self, played: float) -> dict[str, Any]:
        """The start of the turn's text, up to the last word of which most was played."""
        text = "".join(self.pieces)
        if self._is_complete and played > 0 and played >= max(self._ends.values(), default=0):
            return {"heard": text, "estimated": False}
        length, estimated = 0, False
        for cue in self._cues.values():
            if played <= cue.start:
                break
            end = self._ends.get(cue.start)
            estimated = cue.estimated and (end is None or played < end)
            reached = played
            if end and end > cue.start:  # the cue may have been made before its segment's length was known
                reached = cue.start + (played - cue.start) * (cue.end - cue.start) / (end - cue.start)
            length = max([length, *(word.source_end for word in cue.words if word.start + word.end <= 2 * reached)])
        return {"heard": text[: length and through_closing(text, length)], "estimated": estimated}
