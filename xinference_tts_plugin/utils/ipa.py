"""A pronunciation inside a segment's text, as the front end writes it for a model that reads IPA: ⟦təmˈɑːtəʊ⟧."""

import regex

SYMBOLS = r"[[\p{Ll}\p{Lo}&&[\p{Latin}\p{Greek}]]\p{Lm}\p{M}˞ .\-‿]"
INLINE = regex.compile(rf"⟦({SYMBOLS}{{1,300}})⟧", regex.V1)
