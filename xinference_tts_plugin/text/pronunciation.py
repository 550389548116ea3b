"""Pronunciations, from the alphabets that users write them in to the notation that a model reads.

A lexicon writes one between slashes: /ˈsiːkwəl/, /arpabet: S IY1 K W AH0 L/ or /pinyin: chong2 qing4/.
"""

import unicodedata
from collections.abc import Collection

import regex

from ..errors import InvalidRequest, unknown
from ..utils import ipa
from .characters import one_of, pattern, table

_ALPHABETS = table(
    "ipa=ipa, x-sampa=x-sampa, arpabet=arpabet, x-arpabet=arpabet, cmu-arpabet=arpabet, cmu=arpabet, pinyin=pinyin,"
    "x-pinyin=pinyin, x-amazon-pinyin=pinyin, py=pinyin"
)
_WRITTEN = pattern(rf"/(?:({one_of(_ALPHABETS)}): ?([^/]+)|((?:{ipa.SYMBOLS}|['’:])+))/")

_VOWELS = table(
    "AA=ɑː, AE=æ, AH=ʌ, AO=ɔː, AW=aʊ, AY=aɪ, EH=ɛ, ER=ɜː, EY=eɪ, IH=ɪ, IY=iː, OW=oʊ, OY=ɔɪ, UH=ʊ, UW=uː, AH0=ə,"
    "ER0=ɚ, IY0=i"
)
_CONSONANTS = table(
    "B=b, CH=tʃ, D=d, DH=ð, F=f, G=ɡ, HH=h, JH=dʒ, K=k, L=l, M=m, N=n, NG=ŋ, P=p, R=ɹ, S=s, SH=ʃ, T=t, TH=θ, V=v, W=w,"
    "Y=j, Z=z, ZH=ʒ"
)
_ARPABET = {sound.removesuffix("ː"): name.removesuffix("0") for name, sound in (_VOWELS | _CONSONANTS).items()}
_ARPABET |= table("a=AA, ɒ=AA, ɐ=AH, e=EH, ɜɹ=ER, ɜr=ER, ɝ=ER, əʊ=OW, o=OW, ᵻ=IH, r=R, ɾ=T, ɫ=L")
_SOUND = pattern(rf"([ˈˌ]?)({one_of(_ARPABET)}|\S)")
_X_SAMPA = str.maketrans('AEIOQUV{@3STDZN46?:"%', "ɑɛɪɔɒʊʌæəɜʃθðʒŋɾɐʔːˈˌ")
_LOOSE_IPA = str.maketrans({"g": "ɡ", "'": "ˈ", "’": "ˈ", ":": "ː", "ʧ": "tʃ", "ʤ": "dʒ", "ɝ": "ɜː", "\u0361": ""})
_VOWEL = "[aeiouyæɐɑɒɔəɘɚɛɜɞɤɨɪɯɵʉʊʌʏøœᵻ]"
_STRESS = pattern(rf"([ˈˌ])([^ˈˌ\s{_VOWEL}]*)")
_SYLLABLE = pattern(r"([zcs]h|[b-df-hj-np-tw-z]|)([aeiouü][\p{Ll}\p{M}]*)")
_TONES = dict(zip("1234", "\u0304\u0301\u030c\u0300", strict=True))


def is_pronunciation(text: str) -> bool:
    return _WRITTEN.fullmatch(text) is not None


def written_pronunciation(symbols: str, alphabet: str) -> str:
    """As a lexicon would write it."""
    if alphabet.lower() not in _ALPHABETS:
        raise unknown("alphabet", alphabet, _ALPHABETS)
    written = f"/{alphabet.lower()}: {symbols.strip('/[] ')}/"
    sounds(written)
    return written


def sounds(written: str) -> tuple[str, list[str]]:
    """The alphabet, which is "ipa", "arpabet" or "pinyin", and the checked symbols."""
    found = _WRITTEN.fullmatch(written)
    alphabet = _ALPHABETS[found[1] or "ipa"] if found else "ipa"
    text = " ".join((found[2] or found[3]).split()) if found else ""
    if alphabet == "x-sampa":
        alphabet, text = "ipa", text.replace("r\\", "ɹ").replace("@`", "ɚ").replace("3`", "ɝ").translate(_X_SAMPA)
    if alphabet == "ipa":
        # Dictionaries mark the start of a stressed syllable, and models its vowel.
        symbols = [_STRESS.sub(r"\2\1", regex.sub(r"[.\-‿]", "", text.translate(_LOOSE_IPA)))]
        is_valid = bool(ipa.INLINE.fullmatch(f"⟦{symbols[0]}⟧"))
    elif alphabet == "arpabet":
        symbols = text.upper().split()
        is_valid = all(name in _CONSONANTS or regex.sub("[012]$", "", name) in _VOWELS for name in symbols)
    else:
        symbols = [_marked(*parts) for parts in regex.findall(r"([^\s\-'0-5]+) ?([0-5]?)", text.lower())]
        is_valid = all(_SYLLABLE.fullmatch(unicodedata.normalize("NFD", syllable)) for syllable in symbols)
    if not (is_valid and symbols):
        raise InvalidRequest(f"The pronunciation {written[:60]!r} is not {alphabet}. Correct it, or name its alphabet.")
    return alphabet, symbols


def in_notation(written: str, notation: str | None, tags: Collection[str]) -> str | None:
    """For a model that reads "ipa", or one whose "tags" are sounds. None if it cannot say this."""
    alphabet, symbols = sounds(written)
    if notation == "ipa" and alphabet != "pinyin":
        return f"⟦{symbols[0] if alphabet == 'ipa' else ''.join(map(_as_ipa, symbols))}⟧"
    if notation != "tags":
        return None
    if alphabet == "ipa":
        symbols = [_as_arpabet(*sound) for sound in _SOUND.findall(symbols[0].replace("ː", ""))]
    elif alphabet == "pinyin":
        symbols = [
            part for syllable in symbols for part in regex.split("(?<=^(?:[zcs]h|[b-df-hj-np-tw-z](?!h)))", syllable)
        ]
    spelled = [f"[{symbol}]" for symbol in symbols]
    return "".join(spelled) if all(tag in tags for tag in spelled) else None


def _marked(syllable: str, tone: str) -> str:
    """Pinyin with its tone on the right vowel."""
    syllable = syllable.replace("u:", "ü").replace("v", "ü")
    vowel = regex.search("[ae]|o(?=u)|[iouü](?![aeiouü])", syllable)
    if vowel and tone in _TONES:
        syllable = syllable[: vowel.end()] + _TONES[tone] + syllable[vowel.end() :]
    return unicodedata.normalize("NFC", syllable)


def _as_ipa(name: str) -> str:
    stress = {"1": "ˈ", "2": "ˌ"}.get(name[-1], "")
    return _CONSONANTS.get(name) or stress + (_VOWELS.get(name) or _VOWELS[name[:2]])


def _as_arpabet(stress: str, sound: str) -> str:
    name = _ARPABET.get(sound, "?")
    return name + {"ˈ": "1", "ˌ": "2", "": "0"}[stress] if name in _VOWELS else name
