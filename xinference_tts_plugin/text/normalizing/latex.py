"""Simple LaTeX as English or Chinese words. Other languages get the usual signs. Its numbers stay digits."""

import unicodedata
from collections import deque
from contextlib import suppress

import regex

from ..characters import pattern, table

_TOKEN = pattern(
    r"\\(?:text|mathrm|operatorname)\w* ?\{[^{}]*\}|\\[A-Za-z]+|\\.|[A-Za-z]{4,}"
    r"|[0-9]+(?:\.[0-9]+|(?:\{,\}|,)[0-9]{3}\b)*|\S"
)
_MAX_DEPTH = 20  # deeper braces are skipped, so that recursion is bounded
# English / Chinese / any other language
_PHRASES = table(
    r"+=plus/加/+, -=minus/减/−, ==equals/等于/＝, <=is less than/小于/<, >=is greater than/大于/>, *=times/乘/×,"
    r"/=over/除以/÷, !=factorial/的阶乘/!, '=prime/撇/′, :=to/比/:, \times=times/乘/×, \cdot=times/乘/×,"
    r"\div=divided by/除以/÷, \pm=plus or minus/正负/±, \le=is at most/小于等于/≤, \leq=is at most/小于等于/≤,"
    r"\ge=is at least/大于等于/≥, \geq=is at least/大于等于/≥, \ne=is not/不等于/≠, \neq=is not/不等于/≠,"
    r"\approx=is about/约等于/≈, \infty=infinity/无穷/∞, \to=to/趋于/→, \rightarrow=to/趋于/→, \in=in/属于/∈,"
    r"\Rightarrow=implies/推出/⇒, \ldots=and so on/等等/…, \dots=and so on/等等/…, \cdots=and so on/等等/…,"
    r"\sum=the sum/求和/∑, \prod=the product/求积/∏, \int=the integral/积分/∫, \lim=the limit/极限/lim,"
    r"\sin=sine/sin/sin, \cos=cosine/cos/cos, \tan=tangent/tan/tan, \ln=the natural log of/ln/ln, \pi=pi/派/π,"
    r"\circ=degrees/度/°, \%=%/%/%, negative=minus/负/−, square={} squared/{}的平方/{}², cube={} cubed/{}的立方/{}³,"
    r"power={} to the power of {}/{}的{}次方/{}^{}, index={} sub {}/{}{}/{}{}, from={} from {}/{}从{}/{} {},"
    r"up to={} to {}/{}到{}/{} {}, root=the square root of {}/根号{}/√{}, nth root=the root {} of {}/{}次根号{}/{}√{},"
    r"fraction={0} over {1}/{1}分之{0}/{0} ÷ {1}, quantity=the quantity {};/{}，/({})"
)
_FRACTIONS = (r"\frac", r"\dfrac", r"\tfrac")
_SILENT = pattern(
    r"[{}&$~]|\\(?:[ ,;!\\{}]|left|right|[Bb]igg?|q?quad|displaystyle|limits|boxed|bm|math\w+|boldsymbol)"
)


class _Formula:
    def __init__(self, tex: str, language: str) -> None:
        tex = regex.sub(r"\\(?:begin|end)\{[^{}]*\}", " ", regex.sub(r"(?<=frac)([0-9])([0-9])", r"{\1}{\2}", tex))
        self._tokens = deque(_TOKEN.findall(tex))
        self._column = {"en": 0, "zh": 1}.get(language, 2)
        self._gap = "" if language == "zh" else " "

    def _phrase(self, key: str, *parts: str) -> str:
        return _PHRASES[key].split("/")[self._column].format(*parts)

    def _take(self, token: str) -> bool:
        return bool(self._tokens and self._tokens[0] == token and self._tokens.popleft())

    def sequence(self, closer: str = "", depth: int = 0) -> str:
        words: list[str] = []
        previous = "("
        while self._tokens and not self._take(closer):
            token = self._tokens[0]
            if token == "-" and (previous in "(=,<>" or previous in _PHRASES) and previous not in (r"\pi", "!"):
                self._tokens.popleft()
                words.append(self._phrase("negative"))
            elif token in "^_" and words:
                words[-1] = self._script(words[-1], previous, depth)
                continue
            else:
                words.append(self._atom(depth))
            previous = token
        return self._gap.join(filter(None, words))

    def _script(self, base: str, operator: str, depth: int) -> str:
        is_upper = self._tokens.popleft() == "^"
        script = self._argument(depth)
        if operator in (r"\sum", r"\prod", r"\int", r"\lim"):
            return self._phrase("up to" if is_upper else "from", base, script)
        if not is_upper:
            return self._phrase("index", base, script)
        if script == self._phrase(r"\circ"):
            return base + self._gap + script
        return self._phrase({"2": "square", "3": "cube"}.get(script, "power"), base, script)

    def _whole(self, words: str) -> str:
        """A sum is set off, so that it is heard as one quantity."""
        is_sum = any(self._phrase(sign) in words[1:] for sign in "+-")
        return self._phrase("quantity", words) if is_sum else words

    def _argument(self, depth: int) -> str:
        return self._atom(depth + 1) if self._tokens and depth < _MAX_DEPTH else ""

    def _atom(self, depth: int) -> str:
        token = self._tokens.popleft()
        if token == "{" and depth < _MAX_DEPTH:
            return self.sequence("}", depth + 1)
        if token in _FRACTIONS:
            top, bottom = self._argument(depth), self._argument(depth)
            is_simple = regex.fullmatch("[0-9] [2-9]", f"{top} {bottom}") and top < bottom and not self._column
            return f"{top}/{bottom}" if is_simple else self._phrase("fraction", self._whole(top), self._whole(bottom))
        if token == r"\sqrt":
            degree = self.sequence("]", depth + 1) if depth < _MAX_DEPTH and self._take("[") else ""
            radicand = self._whole(self._argument(depth))
            return self._phrase("nth root", degree, radicand) if degree else self._phrase("root", radicand)
        if token in _PHRASES:
            return self._phrase(token)
        if text := regex.fullmatch(r"\\\w+ ?\{(.*)\}", token):
            return text[1]
        if _SILENT.fullmatch(token) or token in "^_":
            return ""
        if token.startswith("\\") and self._column:
            with suppress(KeyError):
                return unicodedata.lookup(f"GREEK SMALL LETTER {token[1:].upper().replace('LAMBDA', 'LAMDA')}")
        # A capital keeps a variable from being read as an article or a unit.
        return token.upper() if token in tuple("aghms") and not self._column else token.lstrip("\\").replace("{,}", ",")


def speak_latex(tex: str, language: str) -> str:
    words = regex.sub("([;，])+", r"\1", _Formula(tex, language).sequence()).rstrip(";，")
    return regex.sub(r"(?<=[0-9)] ?)x(?![a-z])", "X", words)  # or 2x would be "two times"
