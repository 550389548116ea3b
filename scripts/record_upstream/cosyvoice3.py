"""CosyVoice3's language model through transformers' Qwen2, which upstream wraps.

No package ships upstream's own code. So the prompt and the two speech tables around Qwen2 are written here, and the
flow and the vocoder are neither listed nor recorded.
"""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from scipy.io import wavfile
from transformers import Qwen2Config, Qwen2ForCausalLM, WhisperFeatureExtractor

from tests.upstream.cases import Case

from .common import Recording, Speak, TensorList, qwen_tokenizer, tensors_of, write_clip

TEXT = "CosyVoice-BlankEN"
SYSTEM, END_OF_PROMPT, END_OF_PROMPT_ID = "You are a helpful assistant.", "<|endofprompt|>", 151646
CONTROL_IDS, START, TASK = 200, 0, 2  # they follow the speech tokens


class LanguageModel(torch.nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        config = Qwen2Config.from_pretrained(folder / TEXT)
        (size,) = re.findall(r"speech_token_size: (\d+)", (folder / "cosyvoice3.yaml").read_text(encoding="utf-8"))
        self.codes = int(size)
        self.llm = torch.nn.ModuleDict({"model": Qwen2ForCausalLM(config)})
        self.speech_embedding = torch.nn.Embedding(self.codes + CONTROL_IDS, config.hidden_size)
        self.llm_decoder = torch.nn.Linear(config.hidden_size, self.codes + CONTROL_IDS, bias=False)

    def next_token(self, text: list[int], speech: list[int]) -> int:
        qwen = self.llm["model"].model
        rows = self.speech_embedding(torch.tensor([self.codes + START, self.codes + TASK, *speech]))
        inputs = torch.cat([rows[:1], qwen.embed_tokens(torch.tensor(text)), rows[1:]])
        return int(self.llm_decoder(qwen(inputs_embeds=inputs[None]).last_hidden_state[0, -1]).argmax())


def list_tensors(folder: Path) -> dict[str, TensorList]:
    with torch.device("meta"):
        model = LanguageModel(folder)
    origin = tensors_of(model.llm["model"], "transformers").origin
    ours = "The prefix `llm.model` and the two speech tables are the recorder's own."
    return {"llm.pt": TensorList(f"{origin} {ours}", tensors_of(model, "transformers").shapes)}


def reference_tokens(case: Case, folder: Path) -> list[int]:
    rate, samples = wavfile.read(write_clip(case, folder))
    mel = WhisperFeatureExtractor(feature_size=128)(samples / 32768, sampling_rate=rate, padding="longest")
    features = np.asarray(mel.input_features, dtype=np.float32)
    session = onnxruntime.InferenceSession(folder / "speech_tokenizer_v3.onnx")
    (tokens,) = session.run(None, {"feats": features, "feats_length": np.array([features.shape[-1]], np.int32)})
    return tokens.ravel().tolist()


def load(folder: Path) -> Speak:
    model = LanguageModel(folder).eval()
    model.load_state_dict(torch.load(folder / "llm.pt", weights_only=True))
    tokenizer = qwen_tokenizer(folder / TEXT, {END_OF_PROMPT: END_OF_PROMPT_ID})

    def speak(case: Case) -> Recording:
        lead, reference = SYSTEM + END_OF_PROMPT, []
        if "instruct" in case.options:
            lead = f"{SYSTEM} {case.options['instruct']}{END_OF_PROMPT}"
        elif "prompt_text" in case.options:
            lead, reference = lead + case.options["prompt_text"], reference_tokens(case, folder)
        text, codes = tokenizer.encode(lead) + tokenizer.encode(case.text), []
        while len(codes) < case.max_frames and (token := model.next_token(text, reference + codes)) < model.codes:
            codes.append(token)
        return Recording(np.array([codes]))

    return speak
