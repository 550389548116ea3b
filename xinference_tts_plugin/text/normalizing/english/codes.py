"""Numbers that name a thing rather than count: codes, phones, addresses and versions."""

import regex

from ...characters import Match, Rules, after, one_of, pattern, table
from .amounts import UNIT
from .numerals import END, PLURAL, START, YEAR, digits, number, pairs

_CODE = one_of(
    "code codes pin otp passcode password passkey id zip postcode extension ext cvv cvc isbn sku iban digits"
)
_NUMBERED = one_of(
    "order confirmation reference ref tracking account acct booking ticket invoice serial case policy member "
    "membership claim reservation card routing phone mobile cell fax telephone tel customer employee student passport "
    "license licence security transaction receipt model part item badge locker prescription"
)
_PLACE = one_of("flight room rm suite apartment apt flat unit gate box route bus train platform error status port")
_STATE = one_of(
    "AL AK AZ AR CA CO CT DE DC FL GA HI ID IL IN IA KS KY LA ME MD MA MI MN MS MO MT NE NV NH NJ NM NY NC ND OH OK "
    "OR PA PR RI SC SD TN TX UT VT VA WA WV WI WY Alabama Alaska Arizona Arkansas California Colorado Connecticut "
    "Delaware Florida Georgia Hawaii Idaho Illinois Indiana Iowa Kansas Kentucky Louisiana Maine Maryland "
    "Massachusetts Michigan Minnesota Mississippi Missouri Montana Nebraska Nevada Hampshire Jersey Mexico York "
    "Carolina Dakota Ohio Oklahoma Oregon Pennsylvania Island Tennessee Texas Utah Vermont Virginia Washington "
    "Wisconsin Wyoming"
)
_ROADS = table(
    "St=Street, Ave=Avenue, Rd=Road, Blvd=Boulevard, Dr=Drive, Ln=Lane, Ct=Court, Pl=Place, Sq=Square, Hwy=Highway,"
    "Pkwy=Parkway, Expy=Expressway"
)
_COMPASS = table("N=North, S=South, E=East, W=West, NE=Northeast, NW=Northwest, SE=Southeast, SW=Southwest")

_LABEL = r"(?: (?:number|no\.?|num)| ?#)"
_IS = r"(?:(?: [\w'’\-]+){0,5}? (?:is|was|are|be)(?: now)?:?|[:,]|['’]s)? ?#?"
_GROUPS = r"[0-9]+(?:[ \-][0-9]+)*+"
_QUANTITY = pattern(rf" ?(?:{PLURAL}|{UNIT}\b(?!['’])|(?:percent|thousand|[mb]illion)\b)")


def _code(m: Match) -> str:
    too_short = sum(map(str.isdigit, m[0])) < 3
    return m[0] if too_short or _QUANTITY.match(after(m)) else f" {digits(m[0])}"


def _street(m: Match) -> str:
    road = _ROADS.get(m[4].title(), m[4])
    return " ".join(filter(None, [pairs(m[1]), m[2] and _COMPASS[m[2]], m[3].strip(), road]))


def _mixed(m: Match) -> str:
    """Letters and digits, as in a tracking number. Short runs keep their value, as in B12 and H2O."""
    runs = regex.findall("[0-9]+", m[0])
    if regex.fullmatch(rf"[A-Za-z]+{YEAR}|(?:USD|EUR|GBP|Rs)[0-9]+|(?:[0-9]+[xdhms]?)+", m[0]):
        return m[0]
    if max(map(len, runs)) < 3 and len(runs) < 3:
        return m[0]
    return regex.sub("[0-9]+", lambda run: f" {digits(run[0])} ", m[0])


CODES = Rules(
    (r"\b(40[13]) ?\(?([kKb])\b\)?", lambda m: f"{pairs(m[1])} {m[2].upper()}"),
    (
        rf"{START}([0-9]{{1,4}}) (?:({one_of(_COMPASS)})\.? )?((?:(?:\p{{Lu}}\p{{Ll}}+|[0-9]+(?:st|nd|rd|th)) ){{1,3}})"
        rf"((?i:{one_of(_ROADS)})|{one_of(_ROADS.values())}|Way)\b(?!\.? \p{{Lu}}\p{{Ll}})(?:\.(?!$))?"
        r"(?<!\b(?i:in|since|by) [0-9]{4} .*)",
        _street,
    ),
    (
        r"(?<![\w+])(?:\+[0-9]{1,3}(?:[ .\-]?\(?[0-9]{2,4}\)?){3,5}"
        r"|(?:1-)?(?:\([0-9]{3}\)[ \-]?|[0-9]{3}[.\- ])[0-9]{3}[.\- ][0-9]{4}(?:-[0-9]+)*|1-8[0-9]{2}(?=-[A-Z])"
        r"|[0-9]{3}-(?![0-9]{2}00)[0-9]{4}|[0-9]+(?:-[0-9]+){3,}|[0-9]{2,}(?:-[0-9]{2,}){2}|[0-9]{4}(?: [0-9]{4}){3}"
        r"|0[0-9]{2,4}(?: [0-9]{3,6}){1,2}(?<=(?<![0-9] )0[0-9]{2,4}(?: [0-9]{3,6}){1,2}))\b",
        lambda m: "plus " * m[0].startswith("+") + digits(m[0]),
    ),
    (rf"(?i)(?:\b(?:{_CODE}\.?{_LABEL}?|(?:{_NUMBERED}|{_PLACE}){_LABEL}){_IS})\K(?<![A-Za-z]){_GROUPS}{END}", _code),
    (rf"(?i:\b{_PLACE}\.?:? (?:[A-Z]{{2}}[ \-])?)\K(?![0-9]+-[0-9])[0-9]{{3,5}}{END}", _code),
    (rf"(?i)\b(?:call|dial|text|phone|ring)(?: us| me)?(?: at| on)? \K(?![0-9]+00\b){_GROUPS}{END}", _code),
    # After these, a round number or a year is more likely an amount.
    (
        rf"(?i)(?:\b(?:{_NUMBERED}(?::| is)?|enter|type|(?<!total |the )number(?: is)?|end(?:s|ing) (?:in|with)) )\K"
        rf"(?!{YEAR}\b|[0-9]+00\b)[0-9]{{4,}}(?:-[0-9]+)*{END}",
        _code,
    ),
    (rf"(?i)\b{_NUMBERED} (?:that )?end(?:s|ing)(?: in| with)? \K[0-9]+{END}", _code),
    (rf"(?i){START}[0-9]{{3,}}(?:[ \-][0-9]{{3}})?(?= (?:is|as) (?:your|the)(?: [\w\-]+){{0,3}} {_CODE}\b)", _code),
    (rf"\b{_STATE},? \K[0-9]{{5}}(?:-[0-9]{{4}})?{END}", _code),
    (r"\b(?=[0-9]*+[A-Za-z]++[0-9])[A-Za-z0-9]++(?![.,][0-9])", _mixed),
    (r"(?<=\b[A-Z]{2,})-(?![0-9]+00\b)[0-9]{3,}(?:-[0-9]+)*\b(?<![A-Z]-(?:19|20)[0-9]{2})(?![.,][0-9])", _code),
)
VERSIONS = Rules(
    (r"(?<=(?i:version|release|ver\.) )[vV](?=[0-9])", ""),
    (r"\b[vV](?=[0-9]+\.[0-9])", "version "),
    (r"(?<![0-9.])[0-9]{1,3}(?:\.[0-9]{1,3}){3}(?!\.?[0-9])", lambda m: " dot ".join(map(digits, m[0].split(".")))),
    (
        r"(?<![0-9])[0-9]+(?:\.[0-9]+){2,}|(?<=(?i:version|python) )[0-9]+\.[0-9]+",
        lambda m: " point ".join(map(number, m[0].split("."))),
    ),
)
