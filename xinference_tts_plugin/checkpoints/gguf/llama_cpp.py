"""Spark-TTS's language model as llama.cpp writes it, which is as any Qwen2."""

from ..export import Export, ExportedFile
from ..files import reading
from .file import GgufFile
from .language_model import DECODER_NAMES, as_json, stack_config, tokenizer_files

FAMILY, DESCRIPTION = "spark_tts", "Spark-TTS's language model from llama.cpp"


def recognises(file: GgufFile) -> bool:
    return file.architecture == "qwen2" and "<|bicodec_semantic_0|>" in file.get("tokenizer.ggml.tokens", ())


def read(file: GgufFile) -> Export:
    with reading(file.path):
        tensors = file.tensors(DECODER_NAMES)
        config = stack_config(file, file.architecture) | {
            "vocab_size": tensors["model.embed_tokens.weight"].shape[0],
            "tie_word_embeddings": "lm_head.weight" not in tensors,
        }
        texts = {
            f"LLM/{name}": text for name, text in {"config.json": as_json(config), **tokenizer_files(file)}.items()
        }
    return Export(file.path, texts, {"LLM/model.safetensors": ExportedFile(file.path, tensors)}, whole=False)
