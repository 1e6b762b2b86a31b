"""The pictures that the notes name: found inside the workspace, checked, and sized for the page."""

import io
import math
import os
import re
import tempfile
import unicodedata
import warnings
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import cast
from urllib.parse import unquote
from xml.etree import ElementTree

import typst
from PIL import Image, ImageOps, UnidentifiedImageError

from gpt2_prof.core import InputError
from gpt2_prof.core.writes import writing
from gpt2_prof.report.blocks import TEXT_WIDTH_PT, Drawing
from gpt2_prof.report.render.fonts import chart_fonts

MAX_PICTURES = 50
MAX_FILE_BYTES = 20_000_000
MAX_TOTAL_BYTES = 30_000_000  # as they go into the report
MAX_PIXELS, MAX_TOTAL_PIXELS = 50_000_000, 400_000_000
KEPT_PIXELS = (2400, 3200)  # over 350 to an inch, in the largest picture that a page holds
# typst holds all pictures decoded, so after this many pixels the others keep about 180 to an inch.
SHARP_PIXELS, FEWER_PIXELS = 40_000_000, (1200, 1200)
MAX_HEIGHT_PT = 500
PT_PER_PIXEL = 0.75  # as in a browser
PT_PER_UNIT = {"": PT_PER_PIXEL, "px": PT_PER_PIXEL, "%": TEXT_WIDTH_PT / 100, "in": 72, "cm": 72 / 2.54}
ADDRESS = re.compile(r"[A-Za-z][A-Za-z\d+.-]+:|[/\\]{2}")  # a single letter is a drive on Windows
# The picture alone, on a page of its own proportions. The font is for text whose own is not installed.
SVG_PAGE = f"""
#set page(width: auto, height: auto, margin: 0pt)
#set text(font: "DejaVu Sans")
#context {{
  let size = measure(image("picture.svg"))
  [#metadata(size.width.pt()) <width>]
  let factor = calc.min({KEPT_PIXELS[0]}pt / size.width, {KEPT_PIXELS[1]}pt / size.height)
  image("picture.svg", width: factor * size.width)
}}
"""
RUN_STAMP = "gpt2prof run "  # a chart's metadata has this, and then the time of its run
AS_PNG = "export it as PNG"


@dataclass(frozen=True)
class Picture:
    path: str  # from the workspace's root
    printed: Drawing
    on_screen: Drawing  # never an SVG, so that none of the team's markup reaches a browser
    is_cramped: bool  # the page's height has made it too small to read
    pixels: int  # that typst decodes
    run: str | None = None  # if it is a report's chart: when its run was made


def _decoded(data: bytes) -> Image.Image:
    with warnings.catch_warnings(action="ignore"):  # of huge pictures and damaged EXIF
        image = Image.open(io.BytesIO(data), formats=["PNG", "JPEG"])
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        ImageOps.exif_transpose(image, in_place=True)
    upright: Image.Image = image
    if upright.mode.startswith("I"):  # 16 bits of grey, which converting would cut off at white
        upright = upright.point(lambda value: value / 256)
    mode = "RGBA" if upright.has_transparency_data else "RGB"
    upright = upright if upright.mode == mode else upright.convert(mode)
    is_opaque = mode == "RGBA" and upright.getchannel("A").getextrema() == (255, 255)  # as a screenshot is
    return upright.convert("RGB") if is_opaque else upright


def _raster(data: bytes, kept_pixels: tuple[int, int], compression: int) -> tuple[bytes, str, float, float]:
    """Return the picture encoded anew, upright and without metadata; its format; and its size in points."""
    try:
        image = _decoded(data)
    except Image.DecompressionBombError as error:
        raise InputError(f"is over {MAX_PIXELS // 10**6} megapixels; scale it down") from error
    except UnidentifiedImageError as error:
        if data.startswith(b"version https://git-lfs"):
            raise InputError("is only a pointer of Git LFS; run `git lfs pull`") from error
        raise InputError(f"is not a PNG, JPEG or SVG file; {AS_PNG}") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError("is damaged or cut short; save it again") from error
    width, height = image.size
    image.thumbnail(kept_pixels, Image.Resampling.LANCZOS)
    image.info.clear()
    kind = "png" if data.startswith(b"\x89PNG") else "jpeg"
    image.save(encoded := io.BytesIO(), kind, quality=90, compress_level=compression)
    return encoded.getvalue(), kind, width * PT_PER_PIXEL, height * PT_PER_PIXEL


def _check_svg(data: bytes) -> None:
    """Refuse an SVG of which a part would be missing in the PDF."""
    try:
        root = ElementTree.fromstring(data)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"is not well-formed SVG; save it again, or {AS_PNG}") from error
    for element in root.iter():
        tag = element.tag.rpartition("}")[2]
        if tag == "foreignObject":
            raise InputError(f"holds HTML text (foreignObject), which a PDF can't show; {AS_PNG}")
        targets = (value.strip() for name, value in element.items() if name.rpartition("}")[2] == "href")
        if tag not in ("a", "script") and not all(target.startswith(("#", "data:")) for target in targets):
            raise InputError(f"refers to another file or address, which is never read; {AS_PNG}")


def _vector(data: bytes, ppi: int) -> tuple[bytes, float, float]:
    """Return an SVG as a PNG, and its size in points. typst runs no scripts, and reads only its root."""
    _check_svg(data)
    with tempfile.TemporaryDirectory() as scratch, writing(scratch, reads_too=True):
        root = Path(scratch)
        (root / "picture.svg").write_bytes(data)
        (root / "page.typ").write_text(SVG_PAGE, encoding="utf-8")
        compiler = typst.Compiler(root / "page.typ", root=root, font_paths=chart_fonts(root))
        try:
            compiler.compile(format="pdf")  # so that it can't fail the whole report later
            png = cast(bytes, compiler.compile(format="png", ppi=ppi))
        except typst.TypstError as error:
            raise InputError(f"can't be drawn ({error.message}); {AS_PNG}") from error
        width = float(compiler.query("<width>", field="value", one=True))
    drawn = Image.open(io.BytesIO(png))
    return png, width, width * drawn.height / drawn.width


def run_of(svg: bytes) -> str | None:
    stamp = re.search(rf"<dc:source>{RUN_STAMP}([\w:+.-]+)<".encode(), svg[:4096])
    return stamp[1].decode() if stamp else None


def _wanted_width(typed: str) -> float | None:
    """Return the width that `<img width="300">`, `width=50%` or `width=2.5in` asks for, in points."""
    match = re.fullmatch(rf"([1-9]\d{{0,4}}(?:\.\d+)?)({'|'.join(PT_PER_UNIT)})", typed)
    return float(match[1]) * PT_PER_UNIT[match[2]] if match else None


def _as_typed(name: str) -> str:
    """macOS names a screenshot with a narrow space, and may keep an accent apart from its letter."""
    return unicodedata.normalize("NFKC", name)


class Pictures:
    """Reads the pictures of one Markdown file. An InputError's text completes `the picture ...`."""

    def __init__(self, folder: Path, workspace: Path, for_screen: bool = True) -> None:
        self._ppi = 72 if for_screen else 18  # the PDF has the SVG itself, and only needs its proportions
        self._compression = 6 if for_screen else 1  # typst compresses a PNG anew
        self._folder, self._workspace = folder, workspace.resolve()
        self._count = self._bytes = self._kept_pixels = 0
        self._read_pixels = 0.0

    def _find(self, target: str) -> Path:
        if ADDRESS.match(target):
            raise InputError("is an address, which is never fetched; save it in the workspace, and name that")
        names = (name.replace("\\", "/").replace("\0", "") for name in (target, unquote(target)))
        paths = [Path(os.path.realpath(self._folder / name)) for name in names]
        path = next((path for path in paths if os.path.lexists(path)), paths[-1])
        if not os.path.lexists(path) and path.is_relative_to(self._workspace):
            alike_files = (
                file for file in path.parent.glob("*") if _as_typed(file.name) == _as_typed(path.name)
            )
            path = Path(os.path.realpath(next(alike_files, path)))
        if not path.is_relative_to(self._workspace):
            raise InputError("lies outside the workspace; copy it in, and give its path from this file")
        if not path.is_file():
            beside = {file.name.lower(): file.name for file in path.parent.glob("*") if file.is_file()}
            alike = get_close_matches(path.name.lower(), beside, 1, 0.8)
            remedy = f"did you mean `{beside[alike[0]]}`?" if alike else "give its path from this file"
            raise InputError(f"was not found; {remedy}")
        return path

    def _read(self, target: str) -> tuple[Path, bytes]:
        try:
            path = self._find(target)
            if path.stat().st_size > MAX_FILE_BYTES:
                raise InputError(f"is over {MAX_FILE_BYTES // 10**6} MB; scale it down")
            return path, path.read_bytes()
        except OSError as error:
            raise InputError(f"can't be read ({error.strerror}); check its name and permissions") from error

    def load(self, target: str, typed_width: str = "") -> Picture:
        self._count += 1
        if self._count > MAX_PICTURES:
            raise InputError(f"is past the limit of {MAX_PICTURES} pictures; leave some out")
        if self._read_pixels >= MAX_TOTAL_PIXELS:
            raise InputError(
                f"is past the limit of {MAX_TOTAL_PIXELS // 10**6} megapixels in all; scale some down"
            )
        path, data = self._read(target)
        if is_svg := path.suffix.lower() == ".svg":
            kind, (pixels, width, height) = "png", _vector(data, self._ppi)
        else:
            kept = KEPT_PIXELS if self._kept_pixels < SHARP_PIXELS else FEWER_PIXELS
            pixels, kind, width, height = _raster(data, kept, self._compression)
            self._read_pixels += width * height / PT_PER_PIXEL**2
        if (total := self._bytes + len(pixels) + (len(data) if is_svg else 0)) > MAX_TOTAL_BYTES:
            raise InputError(f"takes the pictures past {MAX_TOTAL_BYTES // 10**6} MB in all; use JPEG files")
        self._bytes = total
        decoded = 0 if is_svg else math.prod(Image.open(io.BytesIO(pixels)).size)
        self._kept_pixels += decoded
        wanted = min(_wanted_width(typed_width) or width, TEXT_WIDTH_PT)
        fitted = min(wanted, MAX_HEIGHT_PT * width / height)
        on_screen = Drawing(pixels, kind, fitted)
        printed = Drawing(data, "svg", fitted) if is_svg else on_screen
        name = path.relative_to(self._workspace).as_posix()
        return Picture(name, printed, on_screen, fitted < wanted / 3, decoded, run_of(data))
