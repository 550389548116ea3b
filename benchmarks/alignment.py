"""The aligner's error and speed, with Piper's own durations as the truth.

    python -m benchmarks.alignment [--model FOLDER]

Other languages are spoken by the same English voices from espeak's phonemes, so they have a strong accent.
"""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

from xinference_tts_plugin import catalog, load
from xinference_tts_plugin.alignment.aligner import align
from xinference_tts_plugin.alignment.times import estimate
from xinference_tts_plugin.text import prepare

TEXTS = {
    "en": [
        "Your order of 3 lamps comes to $24.90, and it ships on 4/15.",
        "When the rain had stopped, we walked down to the harbour and watched the ferry leave.",
        "Nobody knew why the old clock struck thirteen, but everyone in the village had a theory.",
        "Please hold. I am checking flight 1549, which leaves at 6:05 from the north terminal.",
        "She measured 250 mL of milk, stirred it slowly, and wondered whether it would be enough.",
        "A quiet voice asked if anything else was needed before the shop closed for the night.",
    ],
    "de": [
        "Als der Regen aufhörte, gingen wir zum Hafen und sahen der Fähre nach.",
        "Das Buch kostet 12,50 €, aber es lohnt sich.",
    ],
    "fr": [
        "Quand la pluie a cessé, nous sommes descendus au port pour voir le bateau.",
        "Il reste 14 places dans la grande salle.",
    ],
    "es": [
        "Cuando dejó de llover, bajamos al puerto para ver salir el barco.",
        "Mi hermana tiene 25 años y vive cerca del mar.",
    ],
    "pt": [
        "Quando a chuva parou, descemos ao porto para ver o barco partir.",
        "A minha irmã tem 25 anos e mora perto do mar.",
    ],
    "it": [
        "Quando smise di piovere, scendemmo al porto per vedere partire la nave.",
        "Mia sorella ha 25 anni e vive vicino al mare.",
    ],
    "ru": [
        "Когда дождь кончился, мы спустились в порт и смотрели на паром.",
        "Моя сестра живёт в маленьком доме у моря.",
    ],
    "ko": [
        "비가 그치자 우리는 항구로 내려가서 배가 떠나는 것을 보았습니다.",
        "제 동생은 바다 근처의 작은 집에 삽니다.",
    ],
    "ja": ["あめがやんだので、みなとまであるいて、ふねをみました。", "いもうとは、うみのちかくにすんでいます。"],
    "zh": ["雨停了以后，我们走到港口，看着那艘船慢慢离开。", "我的妹妹住在海边的一座小房子里。"],
}
ESPEAK = {"zh": "cmn", "pt": "pt-br"}


def speaking(source: Path, language: str, folder: Path) -> Path:
    """The voices of `source`, with espeak's rules for this language."""
    shutil.copytree(source, folder, dirs_exist_ok=True)
    for path in folder.rglob("*.onnx.json") if language != "en" else ():
        config = json.loads(path.read_bytes())
        config["espeak"]["voice"] = ESPEAK.get(language, language)
        config["language"]["family"] = language
        path.write_text(json.dumps(config))
    return folder


def measure(folder: Path, language: str) -> str:
    aligned, guessed = [], []
    spent = seconds = 0.0
    with load(folder) as model:
        voices = [voice for voice in model.info.voices if any(folder.rglob(f"{voice}.onnx"))]
        for voice, text in ((voice, text) for voice in voices for text in TEXTS[language]):
            speech = model.synthesize(text, voice=voice, language=language, seed=1, word_timestamps=True)
            spoken = [word.spoken for segment in prepare(text, language) for word in segment.words]
            truth = np.array([(word.start, word.end) for word in speech.words])
            align(speech.audio[:8000], speech.sample_rate, ["a"]).result()  # loads the model
            start = time.perf_counter()
            spans = align(speech.audio, speech.sample_rate, spoken).result()
            spent += time.perf_counter() - start
            seconds += speech.timings.audio
            aligned.append(np.array(spans) - truth)
            guessed.append(np.array(estimate(spoken, speech.timings.audio)) - truth)
    error, guess = (1000 * np.abs(np.concatenate(errors)) for errors in (aligned, guessed))
    bias = 1000 * np.median(np.concatenate(aligned), axis=0)
    return (
        f"{language}  {len(error):3} words of {len(voices)} voices  median {np.median(error):3.0f} ms  "
        f"90% {np.percentile(error, 90):3.0f} ms  bias {bias[0]:+3.0f}/{bias[1]:+3.0f} ms  "
        f"estimate {np.median(guess):3.0f} ms  real-time factor {spent / seconds:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a folder of Piper voices; by default those that are downloaded")
    source = parser.parse_args().model or catalog.download(catalog.find("Piper"))
    for language in TEXTS:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(speaking(source, language, Path(folder)), language), flush=True)


if __name__ == "__main__":
    main()
