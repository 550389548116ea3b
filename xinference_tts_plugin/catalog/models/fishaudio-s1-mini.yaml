name: FishAudio-S1-mini
family: fish_s1
description: Clones a voice from a recording and its transcript, and acts on emotion tags such as (angry).
model:
  _target_: xinference_tts_plugin.thirdparty.fish_speech.FishS1
  languages: ${languages}
  tags: ${tags}
hubs:
  huggingface:
    id: fishaudio/s1-mini
    revision: main
  modelscope:
    id: fishaudio/s1-mini
    revision: master
contents:
  - config.json
  - tokenizer.tiktoken
  - special_tokens.json
  - model.pth
  - codec.pth
abilities: [cloning]
languages: [en, zh, de, ja, fr, es, ko, ar, nl, ru, it, pl, pt]
tags: [
  (amused), (angry), (anxious), (astonished), (audience laughing), (awkward), (background laughter), (chuckling),
  (comforting), (conciliative), (confident), (confused), (crowd laughing), (crying loudly), (curious), (delighted),
  (denying), (depressed), (disapproving), (disdainful), (disgusted), (embarrassed), (empathetic), (excited),
  (frustrated), (furious), (grateful), (groaning), (guilty), (hesitating), (hysterical), (impatient),
  (in a hurry tone), (indifferent), (interested), (joyful), (keen), (laughing), (moved), (negative), (nervous),
  (painful), (panicked), (panting), (proud), (relaxed), (reluctant), (sad), (sarcastic), (satisfied), (scared),
  (scornful), (screaming), (serious), (shouting), (sighing), (sincere), (sneering), (sobbing), (soft tone),
  (surprised), (unhappy), (upset), (whispering), (worried), (yielding),
]
size: 3_609_000_000
licence: CC-BY-NC-SA-4.0
commercial: false
gated: true
