"""Splits a model's text into tokens."""

import re
from typing import NamedTuple

from likelier.errors import ModelError, call
from likelier.language import limits
from likelier.language.syntax import Place

# What word processors and typeset papers put in place of the keyboard's characters, one for one.
_TYPESET = str.maketrans("−–×·∗⋅∼˜“”‘’\u00a0\ufeff\r", "--****~~\"\"''   ")
_SYNONYMS = {"**": "^", "≤": "<=", "≥": ">=", "≠": "!="}
_TOKEN = re.compile(
    r"""(?P<skip>[^\S\n]+|\#[^\n]*)
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>[^\W\d]\w*(?:\.\w+)*)
      | (?P<quoted>`[^`\n]+`)
      | (?P<text>"[^"\n]*"|'[^'\n]*')
      | (?P<symbol>\.\.\.|\*\*|\|\||[<>=!]=|[-+*/^~<>=()\[\],:;|\n≤≥≠])""",
    re.VERBOSE,
)
_WORDS = {"and", "or", "not", "if", "in"}
# A line that ends in one of these goes on in the next.
_UNFINISHED = {"+", "-", "*", "/", "^", "~", "=", ",", "and", "or"}
_ADVICE = {
    "&": 'Write "and".',
    "%i": "For b %in% a, write a:b.",
    "!": 'Write "not", or != for "differs from".',
    '"': "The text that it opens is not closed on this line.",
    "'": "The text that it opens is not closed on this line.",
    "`": "The name that it opens is not closed on this line.",
    ".*": "To multiply, write *. To fit a group of the catalogue, fit each name in "
    + call("lk.models", "lk.models(pattern)")
    + ".",
    ".^": "Write ^: it works on every row.",
    "./": "Write /: it works on every row.",
    ".": "A model is not Python code, and is never run as such.",
}


class Token(NamedTuple):
    """`kind` is number, name, quoted, text, end, or the symbol or word itself."""

    kind: str
    value: str
    place: Place


def tokenize(source: str) -> list[Token]:
    if len(source) > limits.LENGTH:
        raise ModelError(f"The model has {len(source):,} characters. The limit is {limits.LENGTH:,}.")
    plain = source.translate(_TYPESET)
    tokens: list[Token] = []
    position = depth = 0
    while position < len(plain):
        match = _TOKEN.match(plain, position)
        if not match:
            advice = _ADVICE.get(plain[position : position + 2], _ADVICE.get(plain[position], ""))
            message = f"The character {source[position]!r} has no meaning here." + (" " + advice if advice else "")
            raise Place(source, position, position + 1).error(message)
        kind, value, place = str(match.lastgroup), match.group(), Place(source, position, match.end())
        position = match.end()
        if kind in ("quoted", "text"):
            value = place.text[1:-1]
        elif kind == "symbol" or value in _WORDS:
            kind = _SYNONYMS.get(value, value)
        depth += (kind in ("(", "[")) - (kind in (")", "]"))
        if kind == "\n" and (depth > 0 or (tokens and tokens[-1].kind in _UNFINISHED)):
            continue
        if kind != "skip":
            tokens.append(Token(";" if kind == "\n" else kind, value, place))
    end = len(source.rstrip())
    return [*tokens, Token("end", "", Place(source, end, end))]
