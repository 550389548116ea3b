"""CosyVoice3's default stream beside our own float32 path run as upstream runs it, and what the fast path costs.

python -m benchmarks.flow --model-path FOLDER

Upstream decodes after 25 tokens, then 50 more, then every 100, each time from the reference's first frame.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from xinference_tts_plugin import Model, Speech, load
from xinference_tts_plugin.modeling.streaming import StreamState

# A digit is a token, and the model may not end before it has taken two steps for each.
DIGITS = "0123456789" * 30


def codec_of(model: Model) -> Any:
    assert model._family is not None
    return model._family.codec  # type: ignore[attr-defined]


def run_as_upstream(codec: Any) -> None:
    """Keep nothing between chunks, and hold tokens back until upstream would decode them."""
    codec.flow.cache_bytes, codec.flow._prefixes = 0, {}
    waiting: list[torch.Tensor] = []
    hops: Iterator[int] = itertools.chain([50], itertools.repeat(100))
    due = 0

    def hold_back(_: object, arguments: tuple[torch.Tensor, Any]) -> tuple[torch.Tensor, StreamState]:
        nonlocal due
        codes, state = arguments
        due = due or 25 + -len(state.flow.voice.tokens) % 25 + 3
        waiting.append(codes)
        if sum(map(len, waiting)) < due and not state.last:
            return codes[:0], state
        tokens = torch.cat(waiting)
        count, due = len(tokens) if state.last else due, next(hops)
        waiting[:] = [tokens[count:]]
        return tokens[:count], state

    codec.register_forward_pre_hook(hold_back)


def mel_of(codec: Any, work: Any) -> tuple[Any, torch.Tensor]:
    """The result of `work`, and the mel frames that reached the vocoder meanwhile."""
    frames: list[torch.Tensor] = []
    with codec.vocoder.register_forward_pre_hook(lambda _, arguments: frames.append(arguments[0])):
        return work(), torch.cat(frames)


def row(name: str, speech: Speech) -> str:
    timings = speech.timings
    return f"| {name} | {timings.audio:.1f} s | {timings.real_time_factor:.2f} | {timings.first_audio:.2f} s |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model-path", required=True)
    parser.add_argument("--frames", type=int, default=250, help="tokens of 40 ms (default 250, at most 590)")
    arguments = parser.parse_args()
    options = {"seed": 0, "normalize": False, "max_new_tokens": arguments.frames}
    text = DIGITS[: arguments.frames // 2 + 5]

    with load(arguments.model_path, "cpu") as fast, load(arguments.model_path, "cpu", quantization="exact") as plain:
        ours = fast.stream(text, **options).collect()
        run_as_upstream(codec_of(plain))
        baseline, expected = mel_of(codec_of(plain), lambda: plain.stream(text, **options).collect())

        # The float32 path's own tokens through the fast flow, in the same voice.
        codec = codec_of(fast)
        (voice,) = codec.flow._prefixes
        with torch.inference_mode():
            state = StreamState()
            flow = codec.flow.start(voice, state, live=True)
            state.last = True
            *_, mel = codec.flow.steps(torch.from_numpy(baseline.codes[0]), flow, state)
            error = (mel - expected).numpy()

    print("| | Audio | RTF | First audio |\n|---|---|---|---|")
    print(row("default", ours), row("float32, as upstream runs", baseline), sep="\n")
    ratio = baseline.timings.real_time_factor / ours.timings.real_time_factor
    snr = 10 * np.log10(expected.square().mean().item() / np.mean(error**2))
    print(f"\n{ratio:.1f}x faster. Mel error: {snr:.1f} dB below the signal, {np.abs(error).mean():.4f} mean absolute.")


if __name__ == "__main__":
    main()
