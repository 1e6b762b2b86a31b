"""What the report says, and leaves unsaid, about runs of every kind."""

import re
from dataclasses import replace
from itertools import combinations

import pytest
from analysis.made_up_runs import (
    ASSIGNMENT,
    FIVE,
    LARGE,
    PLAIN,
    REDUCED,
    SITES,
    TENSOR,
    TILED,
    Kernel,
    made_up,
)
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.text import Text
from report_snapshot import example_blocks, lines_of

from gpt2_prof.analysis.prototypes import Prototypes
from gpt2_prof.core import Caveat, InputError, Shape
from gpt2_prof.report.blocks import Bullets, Chart, Heading, Notice, Paragraph, Table
from gpt2_prof.report.charts.style import chart_style
from gpt2_prof.report.document import compose
from gpt2_prof.report.notes.parsing import parse_notes
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.report.sections.narrator import Example
from gpt2_prof.runs.manifest import Step
from gpt2_prof.runs.rule_results import RuleResult

pytestmark = pytest.mark.slow  # each test draws every chart of a report

REFUSED = Step(state="unavailable", detail="ERR_NVGPUCTRPERM")
EVERY_KIND = {
    "five": lambda: made_up(FIVE),
    "baseline only": lambda: made_up({"baseline": PLAIN}),
    "no baseline": lambda: made_up({"req_1": TENSOR, "req_3": REDUCED}),
    "failed baseline": lambda: made_up(
        FIVE | {"baseline": replace(PLAIN, states={"verify": Step(state="failed")})}
    ),
    "one shape": lambda: made_up(FIVE, [LARGE]),
    "three shapes": lambda: made_up({"baseline": PLAIN, "req_0": TILED}, [Shape(1, 35), Shape(4, 64), LARGE]),
    "no ncu": lambda: made_up(FIVE, without=["counters"]),
    "no nsys": lambda: made_up(FIVE, without=["launches", "api_calls"]),
    "timings only": lambda: made_up(FIVE, without=["launches", "api_calls", "counters"]),
    "unknown GPU": lambda: made_up(FIVE, without=["timings", "ceilings"], gpu=None),
    "nothing": lambda: made_up(FIVE, []),
    "many": lambda: made_up(FIVE | {"req_1+req_3": TENSOR, "op_10": TENSOR, "op_9": PLAIN, "mine": TILED}),
}


def blocks_of(results, notes=""):
    return compose(results, ASSIGNMENT, parse_notes(notes, results.variants), Prototypes())


def prose(blocks):
    blocks = list(blocks)
    texts = [f"{b.lead} {b.text}" for b in blocks if isinstance(b, Paragraph)]
    texts += [item for b in blocks if isinstance(b, Bullets) for item in b.items]
    return "\n".join([*texts, *(line for b in blocks if isinstance(b, Notice) for line in b.lines)])


def result(blocks):
    return next(block.text for block in blocks if isinstance(block, Paragraph) and block.lead == "Result.")


def section(blocks, variant):
    start = next(
        i for i, block in enumerate(blocks) if isinstance(block, Heading) and block.variant == variant
    )
    end = next(i for i in range(start + 1, len(blocks)) if isinstance(blocks[i], Heading))
    return blocks[start:end]


def clashing_labels(chart):
    """Pairs of labels that overlap, and labels that leave the picture."""
    figure = chart.figure
    FigureCanvasSVG(figure)  # measures text as the report's files do
    drawn = []
    for text in figure.findobj(Text):
        text.draw = lambda renderer, text=text: (type(text).draw(text, renderer), drawn.append(text))
    with chart_style():
        figure.draw_without_rendering()
        shown = [text for text in dict.fromkeys(drawn) if text.get_visible() and text.get_text().strip()]
        boxes = [(text.get_text(), Text.get_window_extent(text).padded(-0.5)) for text in shown]
    outside = [name for name, box in boxes if not all(figure.bbox.contains(*p) for p in box.get_points())]
    return outside + [(a, b) for (a, one), (b, other) in combinations(boxes, 2) if one.overlaps(other)]


def check_whole(blocks):
    headings = [block.text for block in blocks if isinstance(block, Heading) and block.level == 1]
    assert (
        headings[0].startswith("The baseline") and headings[-1] == "Appendix: method" and len(headings) >= 5
    )
    text = re.sub(r"`__sync(warp|threads)\(\)`", "barrier", prose(blocks))
    assert not re.search(r"\bNone\b|\bnan\b|\binf\b| [.,]( |$)|\(\)", text)
    for block in blocks:
        if isinstance(block, Table | Chart):
            assert block.rows and {len(row) for row in block.rows} == {len(block.header)}
        if isinstance(block, Chart):
            assert clashing_labels(block) == [], block.name


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_every_kind_of_run_makes_a_whole_report(kind):
    check_whole(blocks_of(EVERY_KIND[kind]()))


@pytest.mark.parametrize("example", Example)
def test_an_example_has_every_chart_and_repeats_no_sentence(example):
    blocks = example_blocks(example)
    check_whole(blocks)
    charts = {block.name for block in blocks if isinstance(block, Chart)}
    assert charts >= {"speedups", "memory", "time-by-op", "roofline", "stalls", "layer", "proposals"}
    said = [s for b in blocks if isinstance(b, Paragraph) for s in re.split(r"(?<=\.) ", b.text) if s.strip()]
    assert len(said) == len(set(said))


def test_without_ncu_the_team_is_told_why_and_no_counter_is_quoted():
    variants = {name: replace(variant, states={"ncu": REFUSED}) for name, variant in FIVE.items()}
    notes = Notes()
    text = prose(compose(made_up(variants, without=["counters"]), ASSIGNMENT, notes, Prototypes()))
    assert "no ncu counters" in text and "ERR_NVGPUCTRPERM" not in text
    assert ["ERR_NVGPUCTRPERM" in remark for remark in notes.remarks] == [True]
    assert not re.search("sector|occupancy|scoreboard|pipe", text, re.IGNORECASE)


def test_a_faulty_variant_is_analysed_and_marked_everywhere_but_never_ranked():
    racy = replace(TENSOR, states={"racecheck": Step(state="failed", detail="Race reported between")})
    blocks = blocks_of(made_up({"baseline": PLAIN, "req_0": TILED, "req_1": racy}))
    assert "without faults at 4×1024 is req_0" in result(blocks)
    own = section(blocks, "req_1")
    assert "faster" in own[0].text and "It fails racecheck" in prose(own) and "tensor pipe" in prose(own)
    assert "kernels, those of req_0 (" in prose(blocks) and "Race reported" not in prose(blocks)
    cells = (cell for block in blocks if isinstance(block, Table) for row in block.rows for cell in row)
    charts = (block.figure for block in blocks if isinstance(block, Chart))
    labels = (text.get_text() for figure in charts for text in figure.findobj(Text))
    assert set(re.findall("req_1(?!}).?", "\n".join([prose(blocks), *cells, *labels]))) == {"req_1‡"}


def test_a_sound_stack_is_the_result_and_the_base_of_the_proposals():
    stack = TENSOR.having(["softmax", "layernorm"], REDUCED.kernel("softmax", LARGE))
    blocks = blocks_of(made_up(FIVE | {"req_1+req_3": stack}))
    assert "is req_1+req_3 (" in result(blocks)
    assert "kernels, those of req_1+req_3 (" in prose(blocks)


def test_a_stack_that_hides_a_file_says_so():
    results = made_up(FIVE | {"req_1+req_3": REDUCED})
    for name in ("req_1", "req_3", "req_1+req_3"):
        record = results.manifest.record(name)
        record.changed, record.files = ["kernels/attention.cuh"], {"kernels/attention.cuh": name[-5:]}
    told = prose(section(blocks_of(results), "req_1+req_3"))
    assert "req_3's `kernels/attention.cuh` in place of req_1's" in told


def test_a_slowdown_is_in_the_heading_and_has_its_cause():
    slow = PLAIN.having(SITES, Kernel("slow", 200, wavefronts=10, l1=95))
    heading, *body = section(blocks_of(made_up({"baseline": PLAIN, "req_0": slow})), "req_0")
    assert "slower" in heading.text and "bank conflicts" in prose(block for block in body if block.in_pdf)


@pytest.mark.parametrize("milestone", [2, 3])
def test_a_variant_with_timings_alone_keeps_its_verdict(milestone):
    report = compose(EVERY_KIND["timings only"](), ASSIGNMENT, Notes(), Prototypes(), None, milestone)
    assert "faster at 4×1024" in " ".join(lines_of(section(report, "req_1")))


def test_a_copy_of_the_baseline_is_too_close_to_call():
    blocks = blocks_of(made_up({"baseline": PLAIN, "op_9": replace(PLAIN, rounds=(0.999, 0.997, 1.001))}))
    own = section(blocks, "op_9")
    assert "too close to call" in prose(own) and "× faster" not in f"{own[0].text} {prose(own)}"
    assert "No variant is measurably faster" in result(blocks)


def test_tensor_cores_that_are_never_used_are_called_idle():
    assert "tensor cores are idle" in prose(
        section(blocks_of(made_up({"baseline": PLAIN, "req_1": TILED})), "req_1")
    )


def test_page_one_says_whose_kernels_these_are():
    results = made_up({"baseline": PLAIN}, bundled_kernels=True, caveats=[Caveat("The weights are random.")])
    assert "not the team's: the run" in prose(blocks_of(results)[:1])
    assert "The weights are random." in prose(blocks_of(results)[:1])
    assert "recorded run" in prose(example_blocks(Example.OWN_KERNELS)[:1])


def test_the_teams_proposals_take_the_first_places():
    results = made_up({"baseline": PLAIN, "req_1": TENSOR})
    titles = [
        b.text
        for b in blocks_of(results, "# Proposal: Ours (replaces bf16)\nText.")
        if isinstance(b, Heading)
    ]
    proposals = titles[titles.index("Proposed optimizations") + 1 : titles.index("Verification")]
    assert proposals[0] == "Ours" and len(proposals) == 4 and not any("BF16" in title for title in proposals)
    with pytest.raises(InputError, match="no proposal"):
        blocks_of(results, "# Proposal: Ours (replaces bf61)")


def test_a_broken_rule_is_on_page_one_and_earns_no_praise_for_the_library():
    cheat = replace(TENSOR, states={"rules": Step(state="failed")})
    blocks = blocks_of(made_up({"baseline": PLAIN, "req_2": cheat}))
    assert "rules are broken by req_2" in result(blocks)
    assert "library" not in prose(section(blocks, "req_2"))


@pytest.mark.parametrize(("level", "shown"), [("warning", True), ("pass", False)])
def test_a_baseline_that_is_not_plain_is_on_page_one(level, shown):
    row = RuleResult(rule="plain-baseline", level=level, message="it calls cublasSgemm")
    blocks = blocks_of(
        replace(made_up({"baseline": PLAIN, "req_0": TILED}), rules={"baseline": [row], "req_0": []})
    )
    first_heading = next(i for i, block in enumerate(blocks) if isinstance(block, Heading))
    assert ("not over plain kernels" in prose(blocks[:first_heading])) == shown


def test_untimed_twins_have_no_winner():
    twins = {"baseline": PLAIN, "req_0": PLAIN.having(["gelu"], Kernel(over_floor=1.99))}
    assert "No variant needs clearly less" in result(blocks_of(made_up(twins, without=["timings"])))


def test_a_coalesced_baseline_is_not_told_to_coalesce():
    loads = {"l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum": 1e10}
    text = prose(
        blocks_of(made_up({"baseline": PLAIN.having(SITES, Kernel("naive", 60, l1=98, more=loads))}))
    )
    assert "global loads for each multiply-add" in text and "Coalescing alone" not in text


def test_page_one_marks_the_steps_that_each_folder_changes():
    chart = next(block for block in blocks_of(made_up(FIVE)) if isinstance(block, Chart))
    assert {row[1] for row in chart.rows if "req_3" in row[2].split()} == {"softmax", "layernorm"}


@pytest.mark.parametrize(("gpu", "said"), [("NVIDIA A40", False), ("NVIDIA H200", True)])
def test_only_another_gpu_is_set_against_the_a40(gpu, said):
    results = made_up({"baseline": PLAIN})
    results.manifest.gpu = results.manifest.gpu.model_copy(update={"name": gpu})
    assert ("56% of this GPU's FP32 rate and 14% of its memory" in prose(blocks_of(results))) == said


@pytest.mark.parametrize(("over_floor", "is_slower"), [(24, True), (7.8, False)])
def test_tensor_cores_that_do_not_beat_fp32_are_not_called_faster(over_floor, is_slower):
    weak = TENSOR.having(SITES, Kernel("wmma", over_floor, tensor=9))
    text = prose(section(blocks_of(made_up({"baseline": PLAIN, "req_0": TILED, "req_1": weak})), "req_1"))
    assert ("slower than req_0's in FP32" in text) == is_slower
    assert "faster than req_0" not in text and "tiling" not in text


def test_an_attention_that_cannot_be_split_is_not_said_to_need_no_softmax():
    fused = TILED.having(["layout", "softmax", "pv"], None)
    blocks = section(blocks_of(made_up({"baseline": PLAIN, "req_0": fused})), "req_0")
    caption = next(block.caption for block in blocks if isinstance(block, Chart))
    assert "set against the sum of what it replaces" in caption and "permutes" not in caption


def test_a_graph_is_proposed_with_the_calls_that_would_stop_its_capture():
    waiting = replace(TENSOR, host_call="cudaDeviceSynchronize")
    text = prose(blocks_of(made_up({"baseline": replace(waiting, gap_ns=300_000)})))
    assert "The ops' calls of `cudaDeviceSynchronize`" in text
    # Without gaps of its own, removing the synchronize is all that there is to gain.
    assert "cudaGraphLaunch" not in prose(blocks_of(made_up({"baseline": waiting})))


def test_split_k_is_judged_against_the_best_variant_that_does_not_split():
    starved = TENSOR.having(["fcproj"], Kernel("mma", 6, blocks=12, tensor=30))
    split = TENSOR.having(["fcproj"], Kernel("split", 2, blocks=96, tensor=30))
    text = prose(section(blocks_of(made_up({"baseline": PLAIN, "req_1": starved, "op_10": split})), "op_10"))
    assert "96 blocks for 100 SMs" in text and "where req_1 launches 12" in text


def test_a_variant_is_set_against_the_one_that_it_names():
    further = replace(TILED.having(["softmax"], Kernel("reduce", 1.2)), against="req_0")
    blocks = section(blocks_of(made_up({"baseline": PLAIN, "req_0": TILED, "op_7": further})), "op_7")
    assert "than req_0" in blocks[0].text
    assert {row[1] for block in blocks if isinstance(block, Chart) for row in block.rows} == {"softmax"}
