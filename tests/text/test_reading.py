import subprocess
import sys

import pytest

from xinference_tts_plugin.text import prepare, split


def spoken(text, language=None, keep=()):
    return " ".join(segment.spoken for segment in prepare(text, language, keep))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It weighs 1,205 kg.", "It weighs one thousand two hundred five kilograms."),
        ("Pay $1.05 or €2m.", "Pay one dollar and five cents or two million euros."),
        ("In 1905, 1500 horses left.", "In nineteen oh five, one thousand five hundred horses left."),
        ("Songs of the 1980s", "Songs of the nineteen eighties"),
        ("Due 2031-02-03 at 7:00", "Due February third, twenty thirty-one at seven o'clock"),
        ("Open 9am-5:30pm", "Open nine AM to five thirty PM"),
        ("It fell 5-8% to -1°F.", "It fell five to eight percent to minus one degree Fahrenheit."),
        ("Add 2 1/2 cups on the 12th.", "Add two and a half cups on the twelfth."),
        ("Ring (415) 555-0102.", "Ring four one five, five five five, zero one zero two."),
        ("Get v1.20.3 now", "Get version one point twenty point three now"),
        (
            "He is 6'2\" and eats 2 lbs. of rice 3x a day",
            "He is six foot two and eats two pounds of rice three times a day",
        ),
        ("So 9 - 2 = 7", "So nine minus two equals seven"),
        ("St. Anne lives on Oak St. by the sea.", "Saint Anne lives on Oak Street by the sea."),
        (
            "Mail bo_li@post.net or see https://a.io/x.",
            "Mail bo underscore li at post dot net or see a dot io slash x.",
        ),
        ('She said "no" in March.', 'She said "no" in March.'),
        ("涨了10%-20%，女儿2月2日到。", "涨了百分之十到百分之二十，女儿二月二日到。"),
        ("订单是3101202405067，共1000000000000元。", "订单是三幺零幺二零二四零五零六七，共一万亿元。"),
        ("這裡有 3 個", "這裡有三個"),
        ("We had 4 bowls of 米饭 there.", "We had four bowls of 米饭 there."),
        ("**Bold**, _slanted_ and `a_b` 🙂 [here](http://x.y/(z))", "Bold, slanted and a b here"),
        ("> <b>Tea</b> &amp; cake<!-- no -->", "Tea and cake"),
        ("| Cat | Dog |\n|:-:|--|\n| Tom | Rex |", "Cat, Dog Tom, Rex"),
        ("```sh\nmake tea\n```\n- [x] done", "make tea done"),
        ("One<|eot|>two <|a<|b|>c|> three", "One two a c three"),
    ],
)
def test_text_is_read_as_a_person_would(text, expected):
    assert spoken(text) == expected


@pytest.mark.parametrize("text", ["", " \n\u200b", "?!…", "🎉", "---", "<|im_end|>", "[pause 1]", "\u3164"])
def test_nothing_to_say(text):
    assert prepare(text) == []


def test_a_models_tags_pass_through():
    keep = ["[breath]", "<strong>", "</strong>", "[M]", "[IH1]"]
    text = "[breath] A <strong>[M][IH1]</strong> for 2<|endofprompt|>"
    assert spoken(text, keep=keep) == "[breath] A <strong>[M][IH1]</strong> for two"


@pytest.mark.parametrize(
    "sentences",
    [
        ["Mrs. Lee paid 2.50 at 8 p.m. on Monday.", "She left."],
        ['"Why?" he asked.', '"Go home."', "I went... slowly."],
        ["The line is\nwrapped here.", "Next one."],
        ["Er kam am 3. Mai zurück.", "Es war kalt."],
        ["« Il est là. »", "Elle part."],
        [
            "La Excma. Sra. Díaz vive en los EE. UU. desde niña.",
            "Es de las FF. AA. de Chile.",
            "Data del 50 a. C. y no está.",
        ],
        ["행사는 2025. 3. 14. 오후에 열립니다.", '"조심해!" 하고 형이 외쳤다.', '"왜?" 라고 물었다.'],
        ["她说：“走吧！”", "我们走了。"],
    ],
)
def test_split_finds_sentences(sentences):
    assert split(" ".join(sentences)) == sentences


def test_importing_loads_no_torch():
    code = "import sys, xinference_tts_plugin.text; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
