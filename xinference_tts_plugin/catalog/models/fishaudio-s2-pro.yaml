name: FishAudio-S2-Pro
family: fish_s2
description: Clones voices, speaks dialogues, and follows directions in brackets such as [whisper].
model:
  _target_: xinference_tts_plugin.thirdparty.fish_speech.FishS2
  languages: ${languages}
  tags: ${tags}
hubs:
  huggingface:
    id: fishaudio/s2-pro
    revision: main
  modelscope:
    id: fishaudio/s2-pro
    revision: master
contents:
  - config.json
  - tokenizer.json
  - model.safetensors.index.json
  - model-00001-of-00002.safetensors
  - model-00002-of-00002.safetensors
  - codec.pth
abilities: [cloning]
languages: [
  en, zh, ja, ko, es, pt, ar, ru, fr, de,
  af, am, as, az, be, bg, bn, bo, br, bs, ca, cs, cy, da, el, et, eu, fa, fi, fo, gl, gu, he, hi, hr, ht, hu, hy, id,
  is, it, jv, ka, kk, km, kn, la, lt, lv, mi, ml, mn, mr, ms, my, ne, nl, nn, "no", pa, pl, ps, ro, sa, sd, si, sk, sl,
  sn, sq, sr, sv, sw, ta, te, th, tl, tr, uk, ur, vi, yi, yo,
]
tags: ["[ANY WORDS]", "<|speaker:N|>"]
size: 11_007_000_000
licence: Fish Audio Research License
commercial: false
notice: Built with Fish Audio
