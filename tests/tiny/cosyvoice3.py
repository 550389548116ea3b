"""CosyVoice3 with the real frame rates and text ids, a small codebook and chunks of 5 tokens. It seldom ends."""

import onnx
import onnx.parser
import torch

from .seeded import deviation, times, write_bpe, write_json, write_listed_weights

CODES, CHUNK, WIDTH = 300, 5, 16
QWEN = {
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "intermediate_size": 40,
    "rope_theta": 1e6,
    "rms_norm_eps": 1e-6,
    "vocab_size": 151936,
}
CONFIG = f"""
start: !apply:sys.exit [1]
rate: 24000
chunk_size: {CHUNK}
token_mel_ratio: 2
llm: !new:no.such.Model
  speech_token_size: {CODES}
  sampling: !name:no.such.function {{top_p: 0.8, top_k: 25, win_size: 10, tau_r: 0.1}}
flow: !new:no.such.Flow
  vocab_size: {CODES}
  spk_embed_dim: 80
  token_mel_ratio: !ref <token_mel_ratio>
  pre_lookahead_len: 3
  pre_lookahead_layer: {{channels: 20}}
  decoder:
    cfm_params: {{content: {{inference_cfg_rate: 0.7}}}}
    estimator:
      dim: 48
      depth: 2
      heads: 3
      dim_head: 12
      ff_mult: 2
      mel_dim: 80
      static_chunk_size: !ref <chunk_size> * <token_mel_ratio>
hift:
  in_channels: 80
  base_channels: 24
  nb_harmonics: 8
  sampling_rate: !ref <rate>
  nsf_alpha: 0.1
  nsf_sigma: 0.003
  nsf_voiced_threshold: 10
  upsample_rates: [8, 5, 3]
  upsample_kernel_sizes: [16, 11, 7]
  istft_params: {{n_fft: 16, hop_len: 4}}
  resblock_kernel_sizes: [3, 7]
  resblock_dilation_sizes: [[1, 3], [1, 5]]
  source_resblock_kernel_sizes: [7, 7, 11]
  source_resblock_dilation_sizes: [[1], [1], [3]]
  lrelu_slope: 0.1
  audio_limit: 0.99
  conv_pre_look_right: 4
  f0_predictor: {{cond_channels: 12}}
"""
# The real encoders' interfaces: the loudest band of every fourth column, and each band's spread.
HEADER = '<ir_version: 8, opset_import: ["": 13]>'
ENCODERS = {
    "speech_tokenizer_v3.onnx": """
        tokens (float[1, 128, T] feats, int32[1] feats_length) => (int32[1, N] indices) {
            pooled = MaxPool <kernel_shape = [4], strides = [4], ceil_mode = 1> (feats)
            loudest = ArgMax <axis = 1, keepdims = 0> (pooled)
            indices = Cast <to = 6> (loudest)
        }""",
    "campplus.onnx": """
        speaker (float[B, T, 80] input) => (float[B, 80] output) {
            output = ReduceL2 <axes = [1], keepdims = 0> (input)
        }""",
}


def weight_files(variant):
    return {f"{part}.pt": f"cosyvoice3-{part}" for part in ("llm", "flow", "hift")}


def write_configs(variant, folder):
    (folder / "cosyvoice3.yaml").write_text(CONFIG, encoding="utf-8")
    write_json(folder / "CosyVoice-BlankEN/config.json", QWEN)
    write_bpe(folder / "CosyVoice-BlankEN")
    for name, graph in ENCODERS.items():
        onnx.save(onnx.parser.parse_model(HEADER + graph), folder / name)


def build(variant, folder):
    write_configs(variant, folder)
    rules = {
        r"embed_tokens|_embedding\.": deviation(1),
        r"llm_decoder": lambda head: 3 * head * (torch.arange(len(head)) < CODES)[:, None],
        r"norm(_out)?\.linear\.weight|convs2|conv_post": times(0.3),
        r"attn\.to_out.*weight": times(1.5),  # so that the chunk mask stands out from int8's error
        r"classifier\.weight": times(20),
        r"classifier\.bias": lambda bias: bias + 100,
        r"conv_post\.bias": lambda bias: bias - 1,
    }
    write_listed_weights(folder, weight_files(variant), rules)
