"""Numbers, dates, money and units as Chinese words. Each rule rewrites only what it matches."""

import regex

from ..characters import Match, Rules, after, before, one_of, pattern, table
from .cldr import DECIMAL

_DIGITS = str.maketrans("0123456789.", "零一二三四五六七八九点")
_CODE_DIGITS = str.maketrans("0123456789", "零幺二三四五六七八九", "-")
_POWERS = {10**8: "亿", 10**4: "万", 1000: "千", 100: "百", 10: "十"}
_CURRENCIES = table(
    "¥=元, RMB=元, CNY=元, $=美元, US$=美元, USD=美元, HK$=港元, HKD=港元, NT$=新台币, A$=澳元, C$=加元,"
    "€=欧元, EUR=欧元, £=英镑, JPY=日元, ₩=韩元, ₽=卢布, ₹=卢比"
)
_UNITS = table(
    "°C=摄氏度, °F=华氏度, °=度, km=公里, m=米, cm=厘米, mm=毫米, μm=微米, µm=微米, nm=纳米, kg=千克, KG=千克, g=克,"
    "mg=毫克, μg=微克, µg=微克, L=升, mL=毫升, ml=毫升, ML=毫升, dL=分升, mol=摩尔, mmol=毫摩尔, mmHg=毫米汞柱, h=小时,"
    "min=分钟, s=秒, ms=毫秒, Hz=赫兹, kHz=千赫, MHz=兆赫, GHz=吉赫, W=瓦, mW=毫瓦, kW=千瓦, MW=兆瓦, Wh=瓦时,"
    "kWh=千瓦时, V=伏, mV=毫伏, kV=千伏, mA=毫安, Ah=安时, mAh=毫安时, Pa=帕, kPa=千帕, MPa=兆帕, dB=分贝, kcal=千卡,"
    "kJ=千焦, mph=英里每小时"
)
_SIGNS = table(
    "+=加, *=乘, ×=乘, x=乘, ÷=除以, ==等于, ≠=不等于, ≈=约等于, <=小于, >=大于, ≤=小于等于, ≥=大于等于, <==小于等于,"
    ">==大于等于, ⩽=小于等于, ⩾=大于等于, ≦=小于等于, ≧=大于等于, ±=正负"
)
_MEASURE = (
    r"(?:[个個位名人只隻条條张張本件台辆輛架艘间間座栋棟层層家所套双雙对對份杯瓶碗盒箱包袋片块塊颗顆粒根支把部首篇封页頁"
    r"行句段项項种種类類样樣次遍趟场場顿頓回轮輪局倍成岁歲天周週年晚夜秒点點元角毛斤克吨噸米里升度寸尺亩畝匹头頭棵朵枚门門"
    r"节節集款笔筆批组組队隊口步圈站票百千万萬亿億]|小[时時]|分|公[里斤分顷]|毫|厘米|英[里寸尺镑]|[美欧歐日港韩]元|平方|立方)"
)
_NAMED_BY_ORDER = r"(?:年[级級]|次方|分之)"

_START = r"(?<![0-9]|[0-9][.,])"
_UNIT = rf"{one_of(_UNITS)}(?![A-Za-z])"
_NO_AMOUNT = rf"(?![0-9%]|[.,][0-9]|{_MEASURE}|多|{_UNIT})"
_YEAR = "(?:1[0-9]|20)[0-9]{2}"
_CODE = (
    r"(?:[码碼]|[单單账帳賬卡编編尾工学學房证證型区區票序列班牌信]号|號|邮编|郵編|电话|電話|手机号?|手機|热线|熱線|分机|传真"
    r"|客服|[拨撥]打?|致[电電]|房[间間]|航班|[车車]次|QQ号?|ID|PIN)"
)
_SCORE = pattern(
    r"比分|[比战戰打踢]成|[获獲战戰险險取完大][胜勝]|[击擊][败敗]|[战戰]平|不[敌敵]|[赢贏输輸]|[领領]先|落后|比例|[胜负]"
)
_ADDRESS = pattern(r"(?:[栋棟幢楼樓座区路街巷弄图圖表]|单元|單元)$")
_SURE_DURATION = pattern(
    r"(?:已有|[长長][达達]|[历歷][时時经經]|距今|[持延][续續]了?|[活存]在?了|相隔|[寿壽]命|[树樹][龄齡])[约近]?$"
)
_DURATION_BEFORE = pattern(r"(?:有|(?<!到)了|[约約近达達过過]|上下|整整|等)$")
_DURATION_AFTER = pattern(r"的?(?:[历歷]史|文[明化]|[时時][间間])|之久|[前后後来來]|以[上前]|左右")


def cardinal(value: int, leading: bool = True) -> str:
    if value < 10:
        return str(value).translate(_DIGITS)
    power = next(power for power in _POWERS if value >= power)
    count, rest = divmod(value, power)
    if leading and (count, power) == (1, 10):
        words = "十"
    elif count == 2 and (power >= 1000 or (leading and power == 100)):
        words = "两" + _POWERS[power]
    else:
        words = cardinal(count, leading) + _POWERS[power]
    return words + ("零" * (rest * 10 < power) + cardinal(rest, leading=False) if rest else "")


def _code(m: Match) -> str:
    return m[0].translate(_CODE_DIGITS)


def _number(text: str) -> str:
    """A leading zero, or a long run that is neither grouped nor round, makes it a code."""
    whole, dot, fraction = text.replace(",", "").partition(".")
    if len(whole) > (16 if "," in text or whole.endswith("0000") else 12):
        words = whole.translate(_CODE_DIGITS)
    else:
        words = whole.translate(_DIGITS) if whole[0] == "0" else cardinal(int(whole))
    return words + (dot + fraction).translate(_DIGITS)


def _plain_number(m: Match) -> str:
    """Two is 两 when it counts, and 二 when it gives a place in an order."""
    if before(m).endswith(("第", "星期", "周")):
        return _number(m[0]).replace("两", "二")
    counts = regex.match(rf"(?:到[0-9]+)?(?!{_NAMED_BY_ORDER}){_MEASURE}", after(m))
    return "两" if m[0] == "2" and counts else _number(m[0])


def _year(m: Match) -> str:
    """2008年 names a year, and 3000年历史 counts them."""
    value, rest = int(m[0]), after(m)[1:]
    hinted = _DURATION_BEFORE.search(before(m)) or _DURATION_AFTER.match(rest) or value >= 2500
    counts = _SURE_DURATION.search(before(m)) or (value % 100 == 0 and hinted) or before(m, 1) == "第"
    return m[0] if counts and not regex.match("[0-9]+月", rest) else m[0].translate(_DIGITS)


def _is_score(m: Match) -> bool:
    return bool(_SCORE.search(before(m, 8) + after(m, 6))) and not regex.match(_MEASURE, after(m))


def _colon(m: Match) -> str:
    hour, *rest = m[0].split(":")
    if _is_score(m) or len(hour) > 2 or int(hour) > 24 or not all(regex.fullmatch("[0-5][0-9]", part) for part in rest):
        return m[0].replace(":", "比")
    minute, second = [*rest, "00"][:2]
    return f"{int(hour)}点" + f"{minute}分" * (minute + second != "0000") + f"{int(second)}秒" * (second != "00")


def _half_day(m: Match) -> str:
    return ("上午" if m[2] in "aA" else "下午") + m[1] + "点" * (":" not in m[1])


def _fraction(m: Match) -> str:
    """Blood pressure, 120/80, is a pair of numbers."""
    is_pair = len(m[2]) > 1 and float(m[1]) > float(m[2])
    return f"{m[1]}比{m[2]}" if is_pair else f"{_number(m[2])}分之{_number(m[1])}"


def _hyphen(m: Match) -> str:
    parts = regex.split("[-–—]", m[0])
    if regex.match(r"[0-9.+*×÷\- ]*=", after(m)):
        return "减".join(parts)
    counted = regex.match(rf"%|{_MEASURE}|{_UNIT}", after(m))
    if len(parts) > 2 or regex.match("室|房", after(m)) or (_ADDRESS.search(before(m)) and not counted):
        return "杠".join(part.translate(_CODE_DIGITS) if len(part) > 2 else part for part in parts)
    low, high = (float(part.replace(",", "")) for part in parts)
    if _is_score(m) or (high <= low < 200 and not counted):
        return "比".join(parts)
    return "到".join(parts)


def _measure(m: Match) -> str:
    power = {"²": "平方", "2": "平方", "³": "立方", "3": "立方", "": ""}[m[2]]
    return power + _UNITS[m[1]]


_RULES = Rules(
    (r"(?<=[0-9])：(?=[0-9])", ":"),
    (r"(?<=\p{Sc}[0-9]{1,3})，(?=[0-9]{3}(?![0-9]))|(?<=[0-9])，(?=000)", ","),
    (rf"(?<=[0-9%]) (?={_MEASURE}|[月日号號章楼樓的]|{_UNIT})|(?<=[\p{{Han}}--[章节節回]]) (?=[0-9\p{{Sc}}])", ""),
    (r"(?<=[A-Za-z])-(?=[0-9])", " "),
    # Dates
    (
        rf"{_START}({_YEAR})([\-/.])(1[0-2]|0?[1-9])\2(3[01]|[12][0-9]|0?[1-9])(?![0-9]|[\-.][0-9])[日号]?",
        lambda m: f"{m[1]}年{int(m[3])}月{int(m[4])}日",
    ),
    (
        rf"{_START}({_YEAR})(?:/|[\-.](?=0[1-9]))(1[0-2]|0?[1-9])(?![/\-]){_NO_AMOUNT}",
        lambda m: f"{m[1]}年{int(m[2])}月",
    ),
    (rf"{_START}(0[1-9])[\-/](3[01]|[012][0-9])(?![0-9/\-:])[日号]?", r"\1月\2日"),
    (r"(?<![0-9])0(?=[1-9][月日])", ""),
    (
        rf"{_START}({_YEAR})[\-–—~～至到/]+({_YEAR}|[0-9]{{2}}(?=年|[赛賽]季|[学學]年))(?:(?=年)|{_NO_AMOUNT})",
        lambda m: f"{m[1]}到{m[2]}".translate(_DIGITS),
    ),
    (r"(?<=[0-9][年月日号])[\-–—~～]+(?=[0-9])", "到"),
    (rf"{_START}[0-9]{{4}}(?=年)", _year),
    (
        rf"{_START}{_YEAR}(?=[届屆款版级級]|[赛賽]季|[学學财財]年)|{_START}[05-9][05](?=[后後](?!面))",
        lambda m: m[0].translate(_DIGITS),
    ),
    # Codes
    (r"\+(?=86|[0-9]{1,3}[ \-][0-9]{3})", "加"),
    (
        rf"{_START}(?:(?<=加)[0-9]{{1,3}}(?=[ \-][0-9]{{3}})|(?:86)?1[3-9][0-9](?:[ \-]?[0-9]{{4}}){{2}}"
        rf"|0[0-9]{{2,3}}-?[0-9]{{7,8}}|[48]00-?[0-9]{{3}}-?[0-9]{{4}}|95[0-9]{{2}}[1-9]|123[0-9][1-9]|1008[0-9]){_NO_AMOUNT}",
        _code,
    ),
    (
        rf"{_CODE}(?:后[四六]位)?[是为為]?[:：]? ?\K[0-9]{{3,}}+(?:[ \-][0-9]{{2,}}+)*+"
        r"(?![.,][0-9]|[%元万萬多个個人位名次条])",
        _code,
    ),
    (
        r"(?<=打|报警|報警|叫)1(?:1[0249]|2[02])(?![0-9个個分元次])"
        r"|(?<![0-9第])1(?:1[09]|2[02])(?=报警|急救|火警|指挥|电话|救护)",
        _code,
    ),
    (
        rf"{_START}(?<![\-第])[0-9]{{3,5}}(?=室|房(?![屋子])|[号號]房|次(?:列[车車]|航班)|航班|路(?:公交|[车車])|[医醫]院)",
        _code,
    ),
    (
        r"(?<![0-9第])(?:985|211)(?=高校|大[学學]|院校|工程|[学學]校|名校|[毕畢][业業]|[和或、/](?:985|211|九八五))"
        r"|(?<=(?:985|211)[和或、/])(?:985|211)|996(?=工作|加班)",
        _code,
    ),
    (
        rf"(?<=[A-Za-z])(?<![0-9]x|{one_of(_CURRENCIES)})[0-9]{{3,}}+(?![.,][0-9])(?:(?<=[A-Z][0-9]+)|{_NO_AMOUNT})|(?<![0-9])(?:720|1080)(?=[pP]\b)",
        _code,
    ),
    (r"(?<![0-9])[0-9]{1,3}(?:\.[0-9]+){2,}", lambda m: m[0].translate(_DIGITS)),
    # Times, ranges and signs
    (
        r"(?<=[0-9](?:%|°C|:[0-9]{2}|[A-Za-z]{1,3}))[\-~～–—](?=\p{Sc}?-?[0-9])|(?<=[0-9]) ?[~～] ?(?=\p{Sc}?-?[0-9])",
        "到",
    ),
    (r"(?<=[0-9])[\-–—](?=\p{Sc})", "到"),
    (rf"{_START}([0-9]{{1,2}}(?::[0-9]{{2}}){{0,2}}) ?(?i:([ap])\.?m\.?)(?![A-Za-z])", _half_day),
    (rf"{_START}[0-9]+(?::[0-9]+)+", _colon),
    (rf"{_START}({DECIMAL})[\-–—到]({DECIMAL})%", r"\1%到\2%"),
    (rf"{_START}{DECIMAL}(?:[\-–—]{DECIMAL})+", _hyphen),
    (r"(?<=[0-9)）]) [\-−] (?=[0-9])|(?<=[0-9])−(?=[0-9])", "减"),
    (r"(?<![0-9A-Za-z)%])[\-−](?=\p{Sc}?[0-9])(?<!零下.)", "负"),
    (r"(?<=[约約])[~≈]|(?<=零下)[\-−]", ""),
    (r"[~～](?=[0-9])", "约"),
    (
        r"(?<=[0-9)）] ?)([*x])(?= ?[0-9(（])|(?<=[0-9]%? ?)([+=])|([+=]|[<>]=?)(?= ?[0-9负\p{Sc}])",
        lambda m: _SIGNS[m[1] or m[2] or m[3]],
    ),
    # Amounts
    (
        rf"({one_of(_CURRENCIES)}) ?({DECIMAL}(?:到{DECIMAL})?多?[百千]?[万萬亿億]*)"
        r"(?:[美欧歐]?元|美金|英镑|[块塊]钱?)?",
        lambda m: m[2] + _CURRENCIES[m[1]],
    ),
    (r"(?<=[0-9]) ?([¥$€£])", lambda m: _CURRENCIES[m[1]]),
    (rf"{_START}({DECIMAL}) ?([%‰])", lambda m: ("百分之" if m[2] == "%" else "千分之") + _number(m[1])),
    (rf"{_START}(?<!/)([0-9]+) ?/ ?([0-9]+)(?![0-9/]|\.[0-9])", _fraction),
    (r"(?<=[0-9])w(?![A-Za-z])", "万"),
    (rf"(?<=[0-9][万萬]?(?:{one_of(_UNITS)}/)?)({one_of(_UNITS)})([²³]|(?<=m)[23](?![0-9])|)(?![A-Za-z])", _measure),
    (r"(?<=[0-9][\p{Han}]{1,4})/(?=\p{Han})", "每"),
    (DECIMAL, _plain_number),
)
_LONE_SIGNS = pattern(r" ?([×÷≠≈≤≥⩽⩾≦≧±]) ?")


def verbalize(text: str) -> str:
    if regex.search("[0-9]", text):
        text = _RULES.apply(text.translate(str.maketrans("＜＞＝＋", "<>=+")))
    return _LONE_SIGNS.sub(lambda m: _SIGNS[m[1]], text)
