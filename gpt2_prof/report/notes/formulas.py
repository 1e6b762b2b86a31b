"""LaTeX from the notes, drawn by matplotlib's mathtext."""

import io
import logging
import re

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import MathTextParser

from gpt2_prof.core import InputError
from gpt2_prof.report.blocks import TEXT_WIDTH_PT, Drawing
from gpt2_prof.report.charts.style import INK, POINTS

MAX_CHARACTERS = 2000
MAX_TOTAL_ROWS, MAX_TOTAL_CHARACTERS = 150, 10_000  # mathtext is slow
MAX_WIDTH_PT, MAX_HEIGHT_PT = 1.5 * TEXT_WIDTH_PT, 300
MARGIN_PT = 2
FONT = FontProperties(size=11, math_fontfamily="stix")
NO_GLYPH = 0xA4  # what mathtext draws for a character that its fonts lack
# Common LaTeX that mathtext knows by another name, or can do without.
SYNONYMS = {
    "le": r"\leq",
    "ge": r"\geq",
    "lt": "<",
    "gt": ">",
    "implies": r"\Longrightarrow",
    "lvert": r"\vert",
    "rvert": r"\vert",
    "lVert": r"\Vert",
    "rVert": r"\Vert",
    "tfrac": r"\frac",
    **dict.fromkeys(["bmod", "mod"], r"\;\mathrm{mod}\;"),
    **dict.fromkeys(["textrm", "textbf", "textit", "texttt", "textsf", "mbox"], r"\text"),
    **dict.fromkeys(["displaystyle", "limits", "big", "Big", "bigl", "bigr", "Bigl", "Bigr"], " "),
}
WRAPPERS = re.compile(r"\A\s*(?:\$\$?|\\\[)|(?:(?<!\\)\$\$?|\\\])\s*\Z")
ENVIRONMENTS = re.compile(r"\\(?:begin|end)\{(?:equation|align|aligned|gather|gathered|split)\*?\}")
ALIGNING = re.compile(r"\\begin\{(?:align|aligned|split)\*?\}")
TOKEN = re.compile(r"\\text\{[^{}]*\}|\\\\(?:\[[\d.]+[a-z]{2}\])?|\\[A-Za-z]+|\\.|.", re.DOTALL)
NESTING = {"{": 1, r"\left": 1, "}": -1, r"\right": -1}

logging.getLogger("matplotlib.mathtext").setLevel(logging.ERROR)  # a missing glyph gets our own warning


def _rows(latex: str) -> list[str]:
    """Split a formula into rows for mathtext. A line break ends a row too, outside any braces."""
    aligns = bool(ALIGNING.search(latex))
    latex = ENVIRONMENTS.sub("", WRAPPERS.sub("", latex))
    latex = re.sub(r"\\([A-Za-z]+|.)", lambda command: SYNONYMS.get(command[1], command[0]), latex)
    latex = re.sub(r"\n(?= *[{^_])", " ", latex)
    rows, depth, marks = [""], 0, 0
    for token in TOKEN.findall(latex):
        depth += NESTING.get(token, 0)
        if not depth and token.startswith(("\n", "\\\\")):
            rows, marks = [*rows, ""], 0
        elif token == "$":
            rows[-1] += r"\$"
        elif token == "&" and aligns:  # every second one starts another column
            marks += 1
            rows[-1] += " " if marks % 2 else r"\quad "
        elif token in ("&", r"\&"):  # as in `tid & 31`
            rows[-1] += r"\,\text{&}\,"
        else:
            is_outermost = token == r"\frac" and rows[-1].count("{") == rows[-1].count("}")
            rows[-1] += r"\dfrac" if is_outermost else token  # which mathtext would set small
    return [" ".join(row.split()).replace("} {", "}{") for row in rows if row.strip()]


def _drawn(row: str) -> Drawing:
    text = f"${row}$"
    try:
        width, height, depth, glyphs, _ = MathTextParser("path").parse(text, POINTS, FONT)
    except (ValueError, RecursionError) as error:
        unknown = re.search(r"(\\begin\{\w+\*?\})", row) or re.search(r"symbol: (\\[A-Za-z]+)", str(error))
        raise InputError(
            f"uses {unknown[1]}, which is not supported; write it without that"
            if unknown
            else r"can't be read as LaTeX; check its braces, and write % as \% and # as \#"
        ) from error
    if any(glyph[2] == NO_GLYPH for glyph in glyphs):
        raise InputError("has a character that the formulas' font lacks; move that into the text")
    if not (0 < width <= MAX_WIDTH_PT and 0 < height <= MAX_HEIGHT_PT):
        raise InputError(r"has a row that is empty or too large for the page; break a long one with \\")
    width, height = width + 2 * MARGIN_PT, height + 2 * MARGIN_PT
    with rc_context({"svg.fonttype": "path", "svg.hashsalt": "gpt2prof"}):
        figure = Figure((width / POINTS, height / POINTS), dpi=POINTS)
        origin = MARGIN_PT / width, (MARGIN_PT + depth) / height
        figure.text(*origin, text, fontproperties=FONT, color=INK, parse_math=True, usetex=False)
        figure.savefig(svg := io.BytesIO(), format="svg", transparent=True, metadata={"Date": None})
    return Drawing(svg.getvalue(), "svg", min(float(width), TEXT_WIDTH_PT))


class Formulas:
    """Draws the formulas of one notes file. An InputError's text completes `the formula ...`."""

    def __init__(self) -> None:
        self._rows = self._characters = 0

    def draw(self, latex: str) -> list[Drawing]:
        """Return a drawing for each row of the formula."""
        if len(latex) > MAX_CHARACTERS:
            raise InputError(f"is over {MAX_CHARACTERS:,} characters; split it")
        if not (rows := _rows(latex)):
            raise InputError("is empty; write LaTeX between its fences")
        self._rows, self._characters = self._rows + len(rows), self._characters + len(latex)
        if self._rows > MAX_TOTAL_ROWS or self._characters > MAX_TOTAL_CHARACTERS:
            limit = f"{MAX_TOTAL_ROWS} rows or {MAX_TOTAL_CHARACTERS:,} characters"
            raise InputError(f"takes the formulas past {limit} in all; leave some out")
        return list(map(_drawn, rows))
