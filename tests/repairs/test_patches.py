"""Edits made in a file's bytes, and their patches as the real git applies them."""

import subprocess

import pytest

from gpt2_prof.measure.repairs.patches import edited, patch_of
from gpt2_prof.source.edits import Replacement, overlap

PATH = "kernels_req_0/my matmul.cuh"
FILES = {
    "plain": (b"a();\nload();\nuse();\n", b"a();\nload();\nsync();\nuse(1);\n"),
    "CRLF": (b"a();\r\nload();\r\nuse();\r\n", b"a();\r\nload();\r\nsync();\r\nuse(1);\r\n"),
    "no final newline": (b"load();\nuse();", b"load();\nsync();\nuse(1);"),
    "byte order mark": (b"\xef\xbb\xbfload();\nuse();\n", b"\xef\xbb\xbfload();\nsync();\nuse(1);\n"),
    "not UTF-8": (
        b"// caf\xe9 \xe2\x82 \xc3\xa9\nload();\nuse(); // \xb5s\n",
        b"// caf\xe9 \xe2\x82 \xc3\xa9\nload();\nsync();\nuse(1); // \xb5s\n",
    ),
    "form feed": (b"// \x0c \r x\nload();\nuse();\n", b"// \x0c \r x\nload();\nsync();\nuse(1);\n"),
}


def repaired(data):
    """Edit by offsets in the text that a run keeps. The line's end is found as careless code would."""
    text = data.decode("utf-8-sig", "replace")
    end, use = text.index("\n", text.index("load")), text.index("use()")
    rest = text[use:].partition("\n")[0]
    changes = [
        Replacement(end, end, "\nsync();"),
        Replacement(use, use + len(rest), rest.replace("()", "(1)")),
    ]
    return edited(data, changes)


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(("below", "autocrlf"), [(".", "false"), ("course/gpt2", "false"), (".", "input")])
def test_git_applies_the_patch_in_the_workspace_and_changes_no_other_byte(tmp_path, kind, below, autocrlf):
    old, new = FILES[kind]
    assert repaired(old) == new
    file = tmp_path / below / PATH
    file.parent.mkdir(parents=True)
    file.write_bytes(old)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    patch = patch_of(["Add a barrier.\n--- not a header"], {PATH: (old, new)})
    command = ["git", "-c", f"core.autocrlf={autocrlf}", "apply"]
    subprocess.run(command, input=patch, cwd=tmp_path / below, check=True, capture_output=True)
    assert file.read_bytes() == new


def test_only_different_changes_to_the_same_text_overlap():
    first = Replacement(2, 6, "x")
    assert overlap([first, Replacement(5, 8, "y")])
    assert overlap([first, Replacement(4, 4, "y")])
    assert not overlap([first, first, Replacement(6, 6, "y"), Replacement(2, 2, "z")])
    assert edited(b"01234567", [first, first, Replacement(6, 6, "y"), Replacement(2, 2, "z")]) == b"01zxy67"
