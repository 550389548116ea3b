name: Qwen3-TTS-12Hz-1.7B-VoiceDesign
family: qwen3_tts
description: Invents a voice from a description.
model:
  _target_: xinference_tts_plugin.thirdparty.qwen3_tts.Qwen3TTS
hubs:
  huggingface:
    id: Qwen/${name}
    revision: 5ecdb67327fd37bb2e042aab12ff7391903235d3
  modelscope:
    id: Qwen/${name}
    revision: master
gguf:
  hubs:
    huggingface:
      id: Serveurperso/Qwen3-TTS-GGUF
      revision: main
  stems: [qwen-talker-1.7b-voicedesign, qwen-tokenizer-12hz]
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
abilities: [instructions, design]
languages: [zh, en, ja, ko, de, fr, ru, pt, es, it]
size: 4_515_695_644
licence: Apache-2.0
commercial: true
