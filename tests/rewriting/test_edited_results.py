"""An edited kernel computes what the right one does, on the CPU."""

import re
import subprocess
from pathlib import Path

from sample_kernels import (
    BLOCKS_FIRST,
    FILE,
    FLAT_TILES,
    HELPER_TWICE,
    ROWS_ALONG_X,
    ROWS_FIRST,
    SQUARE_TILES,
    TREE,
    WARP_TAIL,
    edits_of,
)

from gpt2_prof.source.edits import rewritten


def results_of(texts, folder):
    """Compile all the texts into one program, and return what each one's op prints."""
    launched = (re.sub(r"(\w+)<<<(.*?)>>>", r"launch(\1, \2)", text) for text in texts)
    spaces = [f"namespace case{n} {{\n{text}}}\n#undef TILE\n" for n, text in enumerate(launched)]
    calls = "".join(f"print_result(case{n}::op);" for n in range(len(spaces)))
    (folder / "all.cpp").write_text(f'#include "block_on_cpu.h"\n{"".join(spaces)}int main() {{ {calls} }}')
    subprocess.run(["c++", "-std=c++17", f"-I{Path(__file__).parent}", "all.cpp"], cwd=folder, check=True)
    return subprocess.run([folder / "a.out"], capture_output=True, check=True).stdout.splitlines()


def with_edits(text, *edits):
    return rewritten(text, (own for edit in edits for own in edit.replacements[FILE]))


def test_edits_for_speed_change_no_result_alone_or_together(tmp_path):
    pairs = []
    for text in (ROWS_ALONG_X, ROWS_FIRST, BLOCKS_FIRST, SQUARE_TILES, FLAT_TILES):
        offered = list(
            filter(None, (edits_of(kind, text) for kind in ("swap", "padding", "tile", "restrict")))
        )
        pairs += [(text, with_edits(text, edit)) for edits in offered for edit in edits]
        pairs.append((text, with_edits(text, *(edits[0] for edits in offered))))
    texts = list(dict.fromkeys(text for pair in pairs for text in pair))
    printed = dict(zip(texts, results_of(texts, tmp_path), strict=True))
    assert len(pairs) > 20 and printed[SQUARE_TILES] == printed[FLAT_TILES] != printed[ROWS_FIRST]
    assert [new for old, new in pairs if printed[new] != printed[old]] == []


def test_added_barriers_make_a_wrong_result_right(tmp_path):
    right_helper = HELPER_TWICE.replace("    return sum;", "    __syncthreads();\n    return sum;")
    cases = [
        (SQUARE_TILES, SQUARE_TILES.replace("        __syncthreads();\n", ""), False),
        (TREE, TREE.replace("        __syncthreads();\n", ""), False),
        (TREE, WARP_TAIL, True),
        (right_helper, HELPER_TWICE, False),
    ]
    texts = [
        text
        for right, broken, warp in cases
        for text in (right, broken, with_edits(broken, *edits_of("barrier", broken, warp)))
    ]
    printed = results_of(texts, tmp_path)
    for right, broken, repaired in zip(printed[::3], printed[1::3], printed[2::3], strict=True):
        assert broken != right == repaired
