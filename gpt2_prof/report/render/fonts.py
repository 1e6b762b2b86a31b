"""The fonts that typst may use."""

import shutil
from pathlib import Path

import matplotlib
import typst

# Not their whole folder: it has a font of placeholders, which would hide that a character is missing.
FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
CHART_FONTS = [FONTS / "DejaVuSans.ttf", FONTS / "DejaVuSans-Bold.ttf"]


def chart_fonts(scratch: Path) -> typst.Fonts:
    """Return the installed fonts and the charts' own, which are copied into `scratch`."""
    for path in CHART_FONTS:
        shutil.copyfile(path, scratch / path.name)
    return typst.Fonts(font_paths=[scratch])
