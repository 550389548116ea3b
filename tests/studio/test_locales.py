import re
from pathlib import Path
from string import Formatter

import pytest

from xinference_tts_plugin import catalog, studio
from xinference_tts_plugin.studio.i18n import ENGLISH, Translator, locales, negotiate
from xinference_tts_plugin.studio.pages.controls import attributes_of
from xinference_tts_plugin.thirdparty.spark_tts.prompt import Style

KEYS = locales()[ENGLISH]


def placeholders(text):
    return sorted(name for _, name, _, _ in Formatter().parse(text) if name is not None)


def test_there_are_six_languages():
    assert set(locales()) >= {"en_US", "zh_CN", "ja_JP", "ko_KR", "es_ES", "pt_BR"}


@pytest.mark.parametrize("name", locales())
def test_a_locale_has_every_key_with_the_same_placeholders(name):
    words = locales()[name]
    assert words.keys() == KEYS.keys()
    assert [key for key in KEYS if not words[key].strip() or placeholders(words[key]) != placeholders(KEYS[key])] == []


@pytest.mark.parametrize("name", locales())
def test_every_models_languages_have_names(name):
    codes = {code for entry in catalog.entries().values() for code in entry.languages}
    assert not codes & set(map(Translator(name).language, codes))
    assert Translator("es_ES").language("sv") == "Sueco"


def test_the_keys_are_exactly_those_in_use():
    source = "".join(
        path.read_text(encoding="utf-8")
        for end in ("py", "js")
        for path in Path(studio.__file__).parent.rglob(f"*.{end}")
    )
    groups = "|".join({key.split(".")[0] for key in KEYS})
    used = set(re.findall(rf"""["']((?:{groups})\.[a-z_]+)["']""", source))
    attributes = attributes_of({"options": Style.model_json_schema()["properties"]})
    terms = {
        "ability": {ability for entry in catalog.entries().values() for ability in entry.abilities},
        "option": attributes,
        "choice": {value for values in attributes.values() for value in values},
    }
    assert used | {f"{group}.{name}" for group, names in terms.items() for name in names} == set(KEYS)


@pytest.mark.parametrize(
    ("header", "locale"),
    [
        ("ja,en;q=0.8", "ja_JP"),
        ("fr-FR,pt-PT;q=0.9,en", "pt_BR"),
        ("zh-Hans-CN", "zh_CN"),
        ("de", ENGLISH),
        ("", ENGLISH),
    ],
)
def test_the_browsers_first_language_that_we_have_wins(header, locale):
    assert negotiate(header) == locale
