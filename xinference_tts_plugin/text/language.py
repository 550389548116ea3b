"""Languages, by their ISO 639-1 codes."""

import re
from functools import cache

from babel import Locale

from .characters import CJK, KANA, pattern


@cache
def _codes() -> dict[str, str]:
    return {name.lower(): code for code, name in Locale("en").languages.items() if len(code) == 2}


def language_code(name: str) -> str:
    """The code for "English", "en" or "en-GB". Any other name comes back in lower case, without its region."""
    base = re.split(r"[-_]", name.strip().lower())[0]
    return base if len(base) <= 2 else _codes().get(base, base)


# Frequent words. For other languages, those that English also uses freely are left out.
_COMMON = {
    "en": "the and of to is are was were be been it that this with for you he she we they have has had not at on by "
    "from or but what which there will would can my your our his her their about than please only i",
    "de": "der das und ist sind nicht ein eine einen einem ich er wir sie es mit für auf zu von den dem im um hat habe "
    "haben wird werden auch bei nach noch nur aus uhr kostet sich bitte heute jahre seite gibt zum zur kapitel "
    "die am war",
    "fr": "le la les des du de un une et est sont je tu il elle nous vous ils pas dans sur avec que qui au aux ce "
    "cette à en ai été heures ans mais ne ça coûte chapitre merci bonjour prix",
    "es": "el la los las de del un una y es está están que en por para con se su al muy pero tengo tiene años cuesta "
    "más hoy hola gracias somos capítulo personas",
    "it": "il lo la gli le di del della un una e è sono che non con ho ha anni costa alle nel più questo ci abbiamo",
    "pt": "o os de da dos das um uma e é são que não em na para com por eu tem tenho anos custa você foi às",
    "nl": "de het een en van ik wij zijn niet op voor dat er heb heeft jaar uur kost ook naar om te",
    "pl": "w z na nie się jest że mam lat jak ale czy są oraz",
    "sv": "och att är det en ett jag på som för med inte har av år og er jeg ikke til",
    "tr": "ve bir bu için ile çok var değil saat",
    "id": "yang dan di ini itu dengan untuk tidak saya ada dari tahun",
}
_WORDS = {code: frozenset(words.split()) for code, words in _COMMON.items()}
# These also turn up in English, so one alone proves nothing.
_WEAK = frozenset(
    ["am", "war", "die", "hat", "den", "dan", "van", "con", "os", "op", "var", "ai", "e", "y", "w", "z", "o"]
)
_LATIN_WORD = pattern(r"\p{Latin}[\p{Latin}\p{M}]*")
_NO_PROSE = pattern(r"://|[@\\^_{]")  # an address or a formula
_CJK = pattern(CJK)
_KANA = pattern(KANA)
_OTHER_LETTER = pattern(rf"[\p{{L}}--[\p{{Latin}}\p{{Common}}{CJK}]]")
_SCRIPTS = {"ko": "Hangul", "ru": "Cyrillic", "ar": "Arabic", "el": "Greek", "hi": "Devanagari", "th": "Thai"}
_NOT_RUSSIAN = pattern(r"(?i)[\p{Cyrillic}--[а-яё]]|ъ[^еёюя]")  # Bulgarian has the latter
UNKNOWN = "und"


def detect(text: str, previous: str | None = None) -> str:
    """The language of a sentence. Where the sentence does not tell, it is that of the one before, or else English."""
    words = _LATIN_WORD.findall(" ".join(word for word in text.split() if not _NO_PROSE.search(word)))
    characters = "".join(_CJK.findall(text))
    others = "".join(_OTHER_LETTER.findall(text))
    plain = [word for word in words if word.islower()]  # names and acronyms turn up in any language
    if len(others) > max(1, len(characters), 2 * len(plain)):
        if _NOT_RUSSIAN.search(others):
            return UNKNOWN
        return next((code for code, name in _SCRIPTS.items() if pattern(rf"\p{{{name}}}").match(others)), UNKNOWN)
    votes = [word.lower() for word in words if word == "I" or not word.isupper()]
    scores = {code: sum(0.5 if word in _WEAK else 1.0 for word in votes if word in _WORDS[code]) for code in _WORDS}
    if len(characters) > max(len(plain) / 2, 2 * max(scores.values()) + len(plain) * bool(scores["en"])):
        return _chinese_or_japanese(characters, previous)
    scores[UNKNOWN] = 0.9 * sum(not word.isascii() for word in plain)
    best = max(scores, key=lambda code: (scores[code], code == previous, code == "en"))
    if previous in scores and previous != "en" and scores[best] <= scores[previous] + 1:
        return previous  # one word is too little evidence to switch language
    if previous == "en" and scores[best] <= 1 and best != UNKNOWN and not set(plain) & _WORDS[best]:
        return previous  # as in "Los Angeles, 1987"
    if scores[best] > 0.5:  # on one word, as in "Leonardo da Vinci", or on a tie, numbers could get the wrong language
        is_sure = scores[best] > 1 and list(scores.values()).count(scores[best]) == 1
        return best if best == "en" or is_sure else UNKNOWN
    if previous and (previous in scores or len(plain) < 2):
        return previous
    return "en" if all(word.isascii() for word in words) else UNKNOWN


def _chinese_or_japanese(characters: str, previous: str | None) -> str:
    def within(*charsets: str) -> bool:
        return all(any(character.encode(name, "ignore") for name in charsets) for character in characters)

    if _KANA.search(characters):
        return "ja" if within("cp932") or len(_KANA.findall(characters)) * 4 > len(characters) else "zh"
    return "ja" if within("cp932") and (previous == "ja" or not within("gb2312", "big5")) else "zh"
