"""MathML as LaTeX, which the text front end reads aloud."""

import re
import unicodedata
from collections.abc import Sequence

# The elements with a fixed number of children. Any other is its children in a row.
_FORMS = {
    "mfrac": r"\frac{%s}{%s}",
    "msup": "%s^{%s}",
    "msub": "%s_{%s}",
    "msubsup": "%s_{%s}^{%s}",
    "munder": "%s_{%s}",
    "munderover": "%s_{%s}^{%s}",
}
_SIGNS = {
    "−": "-",
    "×": r"\times",
    "⋅": r"\cdot",
    "·": r"\cdot",
    "∗": "*",
    "÷": r"\div",
    "±": r"\pm",
    "≤": r"\le",
    "≥": r"\ge",
    "≠": r"\ne",
    "≈": r"\approx",
    "∞": r"\infty",
    "→": r"\to",
    "∈": r"\in",
    "⇒": r"\Rightarrow",
    "…": r"\dots",
    "⋯": r"\dots",
    "∑": r"\sum",
    "∏": r"\prod",
    "∫": r"\int",
    "°": r"\circ",
    "′": "'",
    "%": r"\%",
    **{name: f"\\{name}" for name in ("sin", "cos", "tan", "ln", "lim")},
}


def token(tag: str, text: str) -> str:
    """The text inside an element."""
    text = re.sub(r"[\\{}$^_\u2061-\u2064]", "", text).strip()
    if text in _SIGNS:
        return _SIGNS[text]
    text = unicodedata.normalize("NFKC", text)  # bold and italic letters
    if len(text) == 1 and (name := unicodedata.name(text, "")).startswith("GREEK"):
        return "\\" + name.split()[-1].lower().replace("lamda", "lambda")
    return rf"\text{{{text}}}" if len(text) > 1 and tag in ("mi", "mtext", "ms") else text


def element(tag: str, children: Sequence[str]) -> str:
    row = " ".join(filter(None, children))
    if tag in _FORMS and _FORMS[tag].count("%s") == len(children):
        return _FORMS[tag] % tuple(children)
    match tag, children:
        case "msqrt", _:
            return rf"\sqrt{{{row}}}"
        case "mroot", [base, degree]:
            return rf"\sqrt[{degree}]{{{base}}}"
        case "mover", [base, _]:  # an accent
            return base
        case "mfenced", _:
            return f"({', '.join(children)})"
        case "mtr", _:
            return " , ".join(filter(None, children)) + " ;"
        case "mphantom", _:
            return ""
    return row
