name: Qwen3-TTS-12Hz-0.6B-Base
family: qwen3_tts
description: Clones a voice from a short recording.
model:
  _target_: xinference_tts_plugin.thirdparty.qwen3_tts.Qwen3TTS
hubs:
  huggingface:
    id: Qwen/${name}
    revision: 5d83992436eae1d760afd27aff78a71d676296fc
  modelscope:
    id: Qwen/${name}
    revision: master
gguf:
  hubs:
    huggingface:
      id: Serveurperso/Qwen3-TTS-GGUF
      revision: main
  stems: [qwen-talker-0.6b-base, qwen-tokenizer-12hz]
contents:
  - config.json
  - generation_config.json
  - preprocessor_config.json
  - tokenizer_config.json
  - vocab.json
  - merges.txt
  - model.safetensors
  - speech_tokenizer/config.json
  - speech_tokenizer/preprocessor_config.json
  - speech_tokenizer/model.safetensors
abilities: [cloning]
languages: [zh, en, ja, ko, de, fr, ru, pt, es, it]
size: 2_511_637_364
licence: Apache-2.0
commercial: true
