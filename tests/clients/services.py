"""Runs our services inside Pipecat and LiveKit Agents, in their environment, which has none of our dependencies.

Arguments: the endpoint and the model. It prints what each case saw, as JSON.
"""

import asyncio
import json
import re
import sys
import time
import traceback
from pathlib import Path

REPLY = "Good morning. Your **total** is $24.90, and it ships on 4/15."
LONG = "First we walk. " + "Then we go on along the river for a very long time. " * 6
AFTER = "Goodbye for now."


def tokens(text):
    return re.findall(r"\s*\S{1,4}", text)


async def pipecat(endpoint, model, *, interrupt=False, voice=None, options=(), **arguments):
    from pipecat.frames import frames as f
    from pipecat.tests.utils import SleepFrame, run_test

    from xinference_tts_plugin.agent.pipecat import XinferenceTTSService

    def conversation():
        yield f.LLMFullResponseStartFrame()
        yield from map(f.LLMTextFrame, tokens(LONG if interrupt else REPLY))
        if not interrupt:
            yield f.LLMFullResponseEndFrame()
            return
        for frame in f.InterruptionFrame(), f.TTSSpeakFrame(AFTER):
            awaited = f.TTSTextFrame if isinstance(frame, f.InterruptionFrame) else f.InterruptionFrame
            while awaited not in pushed:
                yield SleepFrame(0.005)
            yield frame

    pushed = set()
    options = dict(options, seed=1)
    service = XinferenceTTSService(endpoint, model, voice=voice, sample_rate=16000, options=options, **arguments)
    service.add_event_handler("on_after_push_frame", lambda _, frame: pushed.add(type(frame)))
    down, up = await run_test(service, frames_to_send=conversation(), start_timeout=60)
    words = [frame for frame in down if isinstance(frame, f.TTSTextFrame)]
    return {
        "seconds": sum(len(frame.audio) for frame in down if isinstance(frame, f.TTSAudioRawFrame)) / 32000,
        "words": [(word.text, ((word.pts or 0) - (words[0].pts or 0)) / 1e9) for word in words],
        "stops": sum(isinstance(frame, f.TTSStoppedFrame) for frame in down),
        "errors": [frame.error for frame in up if isinstance(frame, f.ErrorFrame)],
    }


async def livekit(endpoint, model, **options):
    from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT

    from xinference_tts_plugin.agent.livekit import TTS

    async with TTS(endpoint, model, sample_rate=16000, seed=1, **options) as tts, tts.stream() as stream:
        first, rest = REPLY[:20], REPLY[20:]
        stream.push_text(first)
        frames = [(await anext(stream)).frame]  # before the text has ended
        stream.push_text(rest)
        stream.end_input()
        frames += [event.frame async for event in stream]
        whole = await tts.synthesize(REPLY).collect()
    words = [word for frame in frames for word in frame.userdata[USERDATA_TIMED_TRANSCRIPT]]
    return {
        "seconds": sum(frame.duration for frame in frames),
        "whole": whole.duration,
        "words": [(word, word.start_time) for word in words],
    }


async def livekit_session(endpoint, model):
    """An agent is interrupted a moment into its reply, and then says something else."""
    from livekit.agents import Agent, AgentSession
    from livekit.agents.voice import io
    from livekit.agents.voice.transcription import TranscriptSynchronizer

    from xinference_tts_plugin.agent.livekit import TTS

    class Loudspeaker(io.AudioOutput):
        def __init__(self):
            super().__init__(label="test", capabilities=io.AudioOutputCapabilities(pause=False))
            self.began = None
            self.seconds = 0.0
            self.holds = True

        async def capture_frame(self, frame):
            await super().capture_frame(frame)
            self.seconds += frame.duration
            if self.began is None:
                self.began = time.monotonic()
                self.on_playback_started(created_at=time.time())

        def flush(self):
            super().flush()
            if not self.holds:
                self.finish(self.seconds, interrupted=False)

        def clear_buffer(self):
            if self.began is not None:
                self.finish(time.monotonic() - self.began, interrupted=True)

        def finish(self, position, interrupted):
            self.began, self.seconds = None, 0.0
            self.on_playback_finished(playback_position=position, interrupted=interrupted)

    loudspeaker = Loudspeaker()
    synchronizer = TranscriptSynchronizer(next_in_chain_audio=loudspeaker, next_in_chain_text=None)
    async with TTS(endpoint, model, seed=1) as tts:
        session = AgentSession(tts=tts, vad=None, turn_detection="manual", use_tts_aligned_transcript=True)
        session.output.audio, session.output.transcription = synchronizer.audio_output, synchronizer.text_output
        await session.start(Agent(instructions=""))
        speech = session.say(LONG)
        while loudspeaker.began is None:
            await asyncio.sleep(0.02)
        await asyncio.sleep(1.5)
        await session.interrupt()
        await speech
        loudspeaker.holds = False
        await session.say(AFTER)
        history = [(item.text_content, item.interrupted) for item in session.history.items if item.type == "message"]
        await session.aclose()
    await synchronizer.aclose()
    return history


async def main(endpoint, model):
    cases = {
        "pipecat": lambda: pipecat(endpoint, model),
        "pipecat-untimed": lambda: pipecat(endpoint, model, word_timestamps=False),
        "pipecat-interrupted": lambda: pipecat(endpoint, model, interrupt=True),
        "pipecat-refused": lambda: pipecat(endpoint, model, voice="nobody"),
        "pipecat-option": lambda: pipecat(endpoint, model, options={"voice": "nobody"}),
        "livekit": lambda: livekit(endpoint, model),
        "livekit-session": lambda: livekit_session(endpoint, model),
        "livekit-refused": lambda: livekit(endpoint, model, voice="nobody"),
    }
    outcomes = {}
    for name, case in cases.items():
        try:
            outcomes[name] = await asyncio.wait_for(case(), 60)
        except Exception:
            outcomes[name] = {"raised": traceback.format_exc()}
    print(json.dumps(outcomes))


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[2]))
    from tests.clients.agents import stay_local

    sys.addaudithook(stay_local)
    asyncio.run(main(*sys.argv[1:]))
