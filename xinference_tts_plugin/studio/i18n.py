"""The studio's languages. Each is one JSON file in locales/, and each visitor has their own."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from babel import Locale

FOLDER = Path(__file__).parents[1] / "locales"
ENGLISH = "en_US"


@cache
def locales() -> dict[str, dict[str, str]]:
    return {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in sorted(FOLDER.glob("*.json"))}


def negotiate(accept_language: str) -> str:
    """The locale for a browser's languages, which it lists in its user's order."""
    for preference in accept_language.split(","):
        tag = preference.split(";")[0].strip().replace("-", "_").lower()
        same_language = [name for name in locales() if name.split("_")[0] == tag.split("_")[0]]
        if same_language:
            return min(same_language, key=lambda name: name.lower() != tag)
    return ENGLISH


@dataclass(frozen=True)
class Translator:
    locale: str = ENGLISH

    @classmethod
    def of(cls, locale: object) -> "Translator":
        """A page that has yet to choose its language gets English."""
        return cls(locale) if isinstance(locale, str) and locale in locales() else cls()

    def __call__(self, key: str, **values: object) -> str:
        return locales()[self.locale][key].format(**values)

    def term(self, group: str, name: str) -> str:
        """A word that comes from the server, which may know some that the locale does not."""
        return locales()[self.locale].get(f"{group}.{name}", name)

    def language(self, code: str) -> str:
        name = Locale.parse(self.locale).languages.get(code)
        return name[0].upper() + name[1:] if name else code
