"""Numbers in each language: the right values, and that no amount is changed, lost or moved."""

import random
import re

import pytest

from xinference_tts_plugin.text import prepare
from xinference_tts_plugin.text.normalizing import normalize


def cases(table):
    return [tuple(map(str.strip, line.split("→"))) for line in table.strip().splitlines()]


ENGLISH = """
Your PIN is 4821. → Your PIN is four eight two one.
482913 is your login code. → four eight two nine one three is your login code.
The code is 5000 lines long. → The code is five thousand lines long.
Order #58203 has 500 units. → Order number five eight two zero three has five hundred units.
Your booking reference is 77120934. → Your booking reference is seven seven one two zero nine three four.
Flight 1549 or BA249 → Flight one five four nine or BA two four nine
Room 302, ext. 4412 → Room three zero two, extension four four one two
A card ending in 2024 → A card ending in two zero two four
The lease ends in 2024. → The lease ends in twenty twenty-four.
The population is 730518. → The population is seven hundred thirty thousand five hundred eighteen.
708 N Elm St, Reno, NV 89501 → seven oh eight North Elm Street, Reno, NV eight nine five zero one
Henry VIII and World War II → Henry the eighth and World War two
CHAPTER XLII → CHAPTER forty-two
The part I like is Part I. → The part I like is Part one.
I told Henry I would start IV fluids. → I told Henry I would start IV fluids.
Malcolm X, Appendix C → Malcolm X, Appendix C
a $5 million deal, a 10-km race → a five million dollar deal, a ten kilometer race
He paid the $10 he owed. → He paid the ten dollars he owed.
Due 12/25, or cut by 1/2. → Due December twenty-fifth, or cut by one half.
It rated 4/15. → It rated four out of fifteen.
Born 31/12/99 → Born December thirty-first, ninety-nine
05-Jan-21 → the fifth of January, twenty-one
1h30m or 2m 30s → one hour thirty minutes or two minutes thirty seconds
2.5m followers → two point five million followers
Posted 5m ago → Posted five minutes ago
a 100m sprint → a one hundred meter sprint
Revenue hit 5m. → Revenue hit five M.
It was £2 6s. 3d. a week. → It was two pounds six shillings three pence a week.
250mL in the 80s → two hundred fifty milliliters in the eighties
12 500 km, ₹1,00,000 → twelve thousand five hundred kilometers, one lakh rupees
Scores were 120 135. → Scores were one hundred twenty one hundred thirty-five.
$5/user/mo. and up → five dollars per user per month and up
7.45-8.30pm → seven forty-five to eight thirty PM
9 a.m. - 5 p.m. → nine AM to five PM.
around ~$50 dollars → around fifty dollars
Version v2, number #5 → Version two, number five
1200-1500kg → one thousand two hundred to one thousand five hundred kilograms
a 20' pole → a twenty foot pole
file:///a/b.txt → file colon a slash b dot txt
1-2=5 → one minus two equals five
"""
CHINESE = """
约3/4的人喝250mL水 → 约四分之三的人喝两百五十毫升水
第2天有2个人住2楼 → 第二天有两个人住二楼
卖¥6,499或$1,200万 → 卖六千四百九十九元或一千二百万美元
验证码是804627，心率是120 → 验证码是八零四六二七，心率是一百二十
拨打120，住302室 → 拨打幺二零，住三零二室
G1234次列车 → G幺二三四次列车
他（1893-1976）住5栋3-402 → 他（一八九三到一九七六）住五栋三杠四零二
以3-1战胜，5-3=2 → 以三比一战胜，五减三等于二
到了2000年，已有1368年历史 → 到了二零零零年，已有一千三百六十八年历史
涨10-20%，温度-5~3℃ → 涨百分之十到百分之二十，温度负五到三摄氏度
8:00-9:30限速60km/h → 八点到九点三十分限速六十公里每小时
电流≥20mA±2 → 电流大于等于二十毫安正负二
共100010元 → 共十万零一十元
第3章 山中来客 → 第三章 山中来客
"""
OTHERS = {
    "de": """
        Am 3. Mai 1989 → Am dritten Mai neunzehnhundertneunundachtzig
        1500 Menschen → eintausendfünfhundert Menschen
        Um 14:30 Uhr kostet es 12,50 €. → Um vierzehn Uhr dreißig kostet es zwölf Euro fünfzig.
        1 Katze wurde 3. beim Lauf → 1 Katze wurde 3. beim Lauf
    """,
    "fr": """
        le 01/05/2024 à 1 h → le premier mai deux mille vingt-quatre à une heure
        2 000 000 € et 3,5 % → deux millions d'euros et trois virgule cinq pour cent
        21 filles de 21 ans → 21 filles de vingt-et-un ans
    """,
    "es": """
        21 años y 1.500,50 € → veintiún años y mil quinientos euros con cincuenta
        200 personas, $500, 1,500 o 3.5 → 200 personas, $500, 1,500 o 3.5
    """,
    "pt": "R$ 12,50 às 14h30 em 2 casas → doze reais e cinquenta centavos às catorze horas e trinta em 2 casas",
    "it": "il 1° maggio 2024, 23 libri → il primo maggio duemilaventiquattro, ventitré libri",
    "ru": """
        5 мая 2024 г. → пятого мая две тысячи двадцать четвертого года.
        в 1900 году → в 1900 году
        5 книг за 22 ₽ → пять книг за двадцать два рубля
        с 5 книгами на 3 этаже около 5 км → с 5 книгами на 3 этаже около 5 км
    """,
    "ja": "2026/3/8の14:30に¥1,200で3.5kg → 二千二十六年三月八日の十四時三十分に千二百円で三点五キログラム",
    "ko": "2025. 6. 14. 3시에 사과 20개, 3번 → 이천이십오 년 유월 십사 일 세 시에 사과 스무 개, 3번",
}
EVERY = [
    (language, *case) for language, table in {"en": ENGLISH, "zh": CHINESE, **OTHERS}.items() for case in cases(table)
]


@pytest.mark.parametrize(("language", "text", "expected"), EVERY)
def test_the_right_words(language, text, expected):
    assert " ".join(segment.spoken for segment in prepare(text, language)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Wir haben 3 Äpfel. Zimmer 12.", "Wir haben drei Äpfel. Zimmer zwölf."),
        ("У меня 3 кота.", "У меня три кота."),
        ("猫が2匹います。定員30名。", "猫が二匹います。定員三十名。"),
        ("Я маю 5 гривень і їжу.", None),
        ("Wij hebben 3 katten en een hond.", None),
        ("Leonardo da Vinci, 1452", None),
        ("Total de 30.", None),  # French, Spanish or Portuguese
        ("می\u200cخواهم 3 کتاب", None),
    ],
)
def test_numbers_are_read_only_in_a_language_that_is_recognised(text, expected):
    assert " ".join(segment.spoken for segment in prepare(text)) == (expected or text)


ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen"
VALUES = {word: value for value, word in enumerate([*ONES.split(), "eighteen", "nineteen"])}
VALUES |= dict(
    zip(["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"], range(20, 100, 10), strict=True)
)
VALUES |= {digit: value for value, digit in enumerate("零一二三四五六七八九")} | {"两": 2}
SMALL_POWERS = {"hundred": 100, "十": 10, "百": 100, "千": 1000}
POWERS = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "万": 10**4, "亿": 10**8}


def value_of(words):
    """Reads number words back, without the code that wrote them."""
    total = group = digit = 0
    for word in words:
        if word in POWERS:
            total, group, digit = total + (group + digit) * POWERS[word], 0, 0
        elif word in SMALL_POWERS:
            group, digit = group + (digit or 1) * SMALL_POWERS[word], 0
        else:
            digit += VALUES[word]
    return total + group + digit


FRAMES = {
    "en": (
        r"[a-z]+",
        ["apple", "river", "quietly", "gave"],
        {"{}": "{}", "${}": "{} dollars", "€{}/mo": "{} euros per month", "{}%": "{} percent", "{} kg": "{} kilograms"},
    ),
    "zh": (
        r"\w",
        ["约", "花", "共", "苹果"],
        {"{}个": "{}个", "¥{}": "{}元", "${}": "{}美元", "{}mL": "{}毫升", "{}mAh": "{}毫安时", "{}倍": "{}倍"},
    ),
}


@pytest.mark.parametrize("language", FRAMES)
def test_amounts_keep_their_values_and_their_places_among_words(language):
    token, fillers, frames = FRAMES[language]
    gap = " " * (language == "en")
    rng = random.Random(0)
    for _ in range(300):
        written, expected = [], []
        for _ in range(3):
            value = int("".join(rng.choices("000123456789", k=rng.randint(1, 11)))) + 2
            filler, (frame, said) = rng.choice(fillers), rng.choice(list(frames.items()))
            written += filler, frame.format(f"{value:,}" if language == "en" or rng.random() < 0.5 else value)
            expected += filler, said.format(value)
        numeral = f"(?:{'|'.join([*VALUES, *SMALL_POWERS, *POWERS])})" + r"\b" * (language == "en")
        spoken = normalize(gap.join(written), language)
        back = re.sub(rf"{numeral}(?:[ -]?{numeral})*", lambda m: str(value_of(re.findall(token, m[0]))), spoken)
        assert back == gap.join(expected)


@pytest.mark.parametrize("language", ["en", "zh", *OTHERS])
def test_no_jumble_of_digits_and_signs_raises_or_moves_a_word(language):
    parts = [
        *"0123456789.,:-/+$€¥%°x~= ",
        "00",
        "12",
        "31",
        "1999",
        "9" * 30,
        "h",
        "m",
        "km",
        "年",
        "第",
        "시",
        " Mai ",
    ]
    rng = random.Random(0)
    for _ in range(300):
        jumbles = ["".join(rng.choices(parts, k=rng.randint(1, 8))) for _ in range(2)]
        spoken = normalize(f"Apple {jumbles[0]} river {jumbles[1]} stone", language)
        assert re.findall("Apple|river|stone", spoken) == ["Apple", "river", "stone"]
        assert language not in ("en", "zh") or not re.search("[0-9]", spoken)
