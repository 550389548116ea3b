name: Fun-CosyVoice3-0.5B
family: cosyvoice3
description: Clones a voice from a short recording, across languages, and follows instructions.
model:
  _target_: xinference_tts_plugin.thirdparty.cosyvoice3.CosyVoice3
  cache_gigabytes: 6 # for all streams together; a second of streamed audio keeps 0.18
hubs:
  huggingface:
    id: FunAudioLLM/${name}-2512
    revision: 29e01c4e8d000f4bcd70751be16fa94bf3d85a18
  modelscope:
    id: FunAudioLLM/${name}-2512
    revision: master
contents:
  - cosyvoice3.yaml
  - llm.pt
  - flow.pt
  - hift.pt
  - campplus.onnx
  - speech_tokenizer_v3.onnx
  - CosyVoice-BlankEN/config.json
  - CosyVoice-BlankEN/vocab.json
  - CosyVoice-BlankEN/merges.txt
files: ${contents} # the repository holds 5 GB more
abilities: [cloning, instructions]
languages: [zh, en, ja, ko, de, es, fr, it, ru]
size: 4_439_000_000
licence: Apache-2.0
commercial: true
flow_estimator: true
