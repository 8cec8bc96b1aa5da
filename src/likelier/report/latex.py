"""Cells as LaTeX that needs no package but booktabs, and tables of them that fit a page. Widths are in digits."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# What A4 and letter paper both hold at 10 pt, with margins of an inch and beside a paragraph's indent and a caption.
PAGE_WIDTH, _PAGE_LINES = 87, 43
# The space between two columns, the width at which text is broken into lines, and the least to which it is squeezed.
GAP, PARAGRAPH, _NARROWEST = 2.4, 36, 6
# Upper bounds in Computer Modern. Capitals and signs get the last.
_WIDTHS = {"0123456789aceosvxyzgrt_/*": 1.0, "fijl.,:;!'()[] -": 0.7, "bdhknpqu": 1.12, "mwMW": 2.06}
_WIDE = 1.67

_GREEK = {x: unicodedata.name(x).split()[-1].lower().replace("lamda", "lambda") for x in "αβγδεζηθικλμνξπρστυφχψω"}
_MATHS = _GREEK | {x: _GREEK[x.lower()].title() for x in "ΓΔΘΛΞΠΣΥΦΨΩ"}
_SIGNS = "ςvarsigma ϕphi ϑvartheta ≤leq ≥geq ≠neq ≈approx ≡equiv ∼sim ∝propto ±pm ∓mp ×times ÷div ·cdot ⋅cdot ∞infty"
_SIGNS += " √surd ∂partial ∆Delta ∑sum ∈in ∩cap ∪cup ¬neg →rightarrow ←leftarrow ↔leftrightarrow ↑uparrow ↓downarrow"
_MATHS |= {x[0]: x[1:] for x in _SIGNS.split()}
# The default font lacks these, and LaTeX has another that it can borrow them from.
_BORROWED = 'þth ÞTH ðdh ÐDH đdj ĐDJ ŋng ŊNG "textquotedbl „quotedblbase ‚quotesinglbase «guillemotleft »guillemotright'
_SPELT = (
    {x: "\\" + x for x in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "`": r"\textasciigrave{}"}
    | {x: f"$\\{name}$" for x, name in _MATHS.items()}
    | {"−": "$-$", "′": "$'$", "⁄": "/"}
    | dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
    | {x[0]: rf"\UseTextSymbol{{T1}}{{\{x[1:]}}}" for x in _BORROWED.split()}
)
# Every engine reads these as they are.
_KNOWN = "ßæÆœŒøØłŁı¡¿–—‘’“”…†‡•‰°§¶©®™£€¥¢¼½¾"
# Each combining mark's command in text, and in mathematics if it has one.
_ACCENTS = {
    "\u0300": (r"\`", r"\grave"),
    "\u0301": (r"\'", r"\acute"),
    "\u0302": (r"\^", r"\hat"),
    "\u0303": (r"\~", r"\tilde"),
    "\u0304": (r"\=", r"\bar"),
    "\u0306": (r"\u", r"\breve"),
    "\u0307": (r"\.", r"\dot"),
    "\u0308": (r"\"", r"\ddot"),
    "\u030a": (r"\r", r"\mathring"),
    "\u030b": (r"\H", ""),
    "\u030c": (r"\v", r"\check"),
    "\u0323": (r"\d", ""),
    "\u0326": (r"\textcommabelow", ""),
    "\u0327": (r"\c", ""),
    "\u0328": (r"\UseTextAccent{T1}{\k}", ""),
}
# Unicode's class of the marks that stand above a letter.
_ABOVE = 230
_SHIFTED = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}


class Typeset(NamedTuple):
    """A cell's characters, each with its width. A number is one piece. `foreign` ones need a font of the user's."""

    pieces: list[tuple[str, float]]
    is_number: bool
    foreign: str = ""

    @property
    def width(self) -> float:
        return sum(width for _, width in self.pieces)


def _width(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF":
        return 2.0
    base = unicodedata.normalize("NFD", character)[0]
    return next((width for some, width in _WIDTHS.items() if base in some), _WIDE)


def _spelt(letter: str) -> str | None:
    """One character with any marks on it, or None if LaTeX has no way to write it."""
    if letter in _SPELT or letter.isascii() or letter in _KNOWN:
        return _SPELT.get(letter, letter)
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if not marks:
        # A variant, such as the micro sign or a subscript, is written as what it is a variant of.
        plain = unicodedata.normalize("NFKC", base)
        kind = unicodedata.decomposition(base).partition(" ")[0]
        # A fraction would run into the digit before it.
        parts = [None] if plain == letter or kind == "<fraction>" else [*map(_spelt, plain)]
        command = _SHIFTED.get(kind)
        found = "".join(filter(None, parts))
        return None if None in parts else f"{command}{{{found}}}" if command else found
    inner, is_maths = _spelt(base), base in _MATHS
    # In text, an accent above goes only on a bare letter.
    commands = [_ACCENTS.get(mark, ("", ""))[is_maths] for mark in marks[::-1]]
    if inner is None or not all(commands) or sum(unicodedata.combining(mark) == _ABOVE for mark in marks) > 1:
        return None
    inner = inner.strip("$") if is_maths else inner
    for command in commands:
        inner = f"{command}{{{inner}}}"
    return f"${inner}$" if is_maths else inner


def typeset(text: str, is_number: bool) -> Typeset:
    if is_number:
        maths = re.sub(r" (?=[(\[])", r"\\ ", text).replace("inf", r"\infty").replace("–", r"\mbox{--}")
        maths, powers = re.subn(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", maths)
        width = sum(_WIDE if x == "-" else _width(x) for x in text) + 2.5 * powers
        return Typeset([("--" if text == "–" else f"${maths}$", width)], True)
    letters: list[str] = []
    for character in text:
        letters.append(letters.pop() + character if letters and unicodedata.combining(character) else character)
    pieces, foreign = [], ""
    for letter, following in zip(letters, [*letters[1:], ""], strict=False):
        spelt = _spelt(letter)
        foreign += letter * (spelt is None)
        # TeX would join two of these into a dash or a quotation mark.
        pieces.append(((spelt or letter) + "{}" * (letter == following and letter in "-',"), _width(letter[0])))
    return Typeset(pieces, False, foreign)


def column_widths(rows: Sequence[Sequence[Typeset]], keys: int) -> list[float]:
    """Text is squeezed until the first `keys` columns fit on a page beside any other. A number is never broken."""
    columns = [*zip(*rows, strict=True)]
    whole = [max(cell.width for cell in column) for column in columns]
    least = [max(cell.width * cell.is_number for cell in column) for column in columns]
    for limit in range(PARAGRAPH, _NARROWEST - 1, -1):
        widths = [max(low, min(x, limit)) for low, x in zip(least, whole, strict=True)]
        if sum(widths[:keys]) + max(widths[keys:], default=0) + GAP * (keys + 1) <= PAGE_WIDTH:
            break
    return widths


def _fitted(cell: Typeset, width: float, is_right: bool) -> tuple[str, int]:
    """With the lines that it takes, at most."""
    if cell.width <= width:
        return "".join(text for text, _ in cell.pieces), 1
    words: list[list[tuple[str, float]]] = [[]]
    for piece in cell.pieces:
        words[-1].append(piece)
        if piece[0] in (" ", r"\_", ",", "/", ":"):
            words.append([])
    # A word that no line can hold may break anywhere.
    parts = [x for word in words if word for x in ([word] if Typeset(word, False).width <= width else zip(word))]
    lines, used, text = 1, 0.0, ""
    for part in parts:
        used += (size := sum(x for _, x in part))
        lines, used = (lines + 1, size) if used > width else (lines, used)
        text += r"\allowbreak{}" * (text[-1:] not in ("", " ")) + "".join(x for x, _ in part)
    side = r"\raggedleft" if is_right else r"\raggedright"
    return rf"\parbox[t]{{{width / 2:.3g}em}}{{{side}\strut {text}\strut}}", lines


def _pages(heights: Sequence[int], room: int) -> Iterator[slice]:
    """As few as hold the rows, about equally full."""
    begin = 0
    while True:
        left = sum(heights[begin:])
        share, end, used = left / max(math.ceil(left / room), 1), begin, 0
        while end < len(heights) and (end == begin or (used < share and used + heights[end] <= room)):
            used, end = used + heights[end], end + 1
        yield slice(begin, end)
        if (begin := end) == len(heights):
            return


def tabulars(
    rows: Sequence[Sequence[Typeset]], widths: Sequence[float], numeric: Sequence[bool], blocks: Sequence[Sequence[int]]
) -> str:
    """One for each of the `blocks` of columns, and each page of rows. The first row is the header."""
    parts = []
    for block in blocks:
        cells = [[_fitted(row[i], widths[i], numeric[i]) for i in block] for row in rows]
        header, *body = (" & ".join(text for text, _ in row) + r" \\" for row in cells)
        top, *heights = (max((lines for _, lines in row), default=1) for row in cells)
        begin = rf"\begin{{tabular}}{{{''.join('r' if numeric[i] else 'l' for i in block)}}}"
        for page in _pages(heights, max(_PAGE_LINES - top, 1)):
            lines = [begin, r"\toprule", header, r"\midrule", *body[page], r"\bottomrule", r"\end{tabular}"]
            parts.append("\n".join(lines) + "\n")
    foreign = " ".join(dict.fromkeys(x for row in rows for cell in row for x in cell.foreign))
    note = f"% These characters need a font that has them, as with XeLaTeX or LuaLaTeX: {foreign}\n"
    return note * bool(foreign) + "\n\\bigskip\n".join(parts)
