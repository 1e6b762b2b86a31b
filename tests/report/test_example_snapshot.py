from report_snapshot import SNAPSHOT, example_blocks, lines_of


def test_the_examples_text_and_tables_match_their_snapshot():
    assert list(lines_of(example_blocks())) == SNAPSHOT.read_text(encoding="utf-8").splitlines()
