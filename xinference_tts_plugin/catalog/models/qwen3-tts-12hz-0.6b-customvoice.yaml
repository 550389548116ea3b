name: Qwen3-TTS-12Hz-0.6B-CustomVoice
family: qwen3_tts
description: Nine preset speakers, in ten languages.
model:
  _target_: xinference_tts_plugin.thirdparty.qwen3_tts.Qwen3TTS
hubs:
  huggingface:
    id: Qwen/${name}
    revision: 85e237c12c027371202489a0ec509ded67b5e4b5
  modelscope:
    id: Qwen/${name}
    revision: master
gguf:
  hubs:
    huggingface:
      id: Serveurperso/Qwen3-TTS-GGUF
      revision: main
  stems: [qwen-talker-0.6b-customvoice, qwen-tokenizer-12hz]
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
abilities: [presets]
languages: [zh, en, ja, ko, de, fr, ru, pt, es, it]
size: 2_493_919_668
licence: Apache-2.0
commercial: true
