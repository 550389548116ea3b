name: Piper
family: piper
description: A small English starter voice that runs on any CPU.
model:
  _target_: xinference_tts_plugin.thirdparty.piper.Piper
  default: en_US-ljspeech-medium
hubs:
  huggingface:
    id: rhasspy/piper-voices
    revision: main
contents:
  - en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx
  - en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx.json
files: ${contents}
on_demand:
  en_US-john-medium:
    - en/en_US/john/medium/en_US-john-medium.onnx
    - en/en_US/john/medium/en_US-john-medium.onnx.json
  en_GB-cori-high:
    - en/en_GB/cori/high/en_GB-cori-high.onnx
    - en/en_GB/cori/high/en_GB-cori-high.onnx.json
abilities: [presets]
languages: [en]
size: 63_500_000
licence: Public domain (voices), GPL-3.0 (piper-tts)
commercial: true
quantizations: []
requires: piper
supports_backends: false
