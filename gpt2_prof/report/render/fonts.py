"""The fonts that typst may use."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import typst

# Not their whole folder: it has a font of placeholders, which would hide that a character is missing.
CHART_FONTS = ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf")


def chart_fonts(scratch: Path) -> typst.Fonts:
    """Return the installed fonts and the charts' own, which are copied into `scratch`."""
    matplotlib = find_spec("matplotlib")  # importing it would take longer than typesetting
    assert matplotlib and matplotlib.origin
    for name in CHART_FONTS:
        shutil.copyfile(Path(matplotlib.origin).parent / "mpl-data" / "fonts" / "ttf" / name, scratch / name)
    return typst.Fonts(font_paths=[scratch])
