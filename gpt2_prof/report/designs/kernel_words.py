"""One kernel's design in words."""

from gpt2_prof.analysis.design_facts import Combining, KernelDesign, KernelRole, TensorFragment, TileSize
from gpt2_prof.core.occupancy import WARP
from gpt2_prof.core.units import size
from gpt2_prof.core.words import capital, counted, listed, sentences
from gpt2_prof.ops import label

SMALL_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def spelled(count: int, noun: str, plural: str = "") -> str:
    """Return `four warps` or `256 threads`."""
    figure, _, name = counted(count, noun, plural).partition(" ")
    return f"{SMALL_NUMBERS[count] if count < len(SMALL_NUMBERS) else figure} {name}"


def a_tile(tile: TileSize) -> str:
    return f"{'an' if str(tile.rows).startswith('8') or tile.rows in (11, 18) else 'a'} {tile} tile"


def a_block(design: KernelDesign) -> str:
    threads = design.threads or 0
    in_warps = design.fragment and threads % WARP == 0
    return f"a block of {spelled(threads // WARP, 'warp') if in_warps else spelled(threads, 'thread')}"


def instruction(fragment: TensorFragment) -> str:
    name = fragment.instruction if fragment.instruction.isupper() else f"`{fragment.instruction}`"
    kind = sentences("×".join(map(str, fragment.shape)), fragment.precision)
    return f"{name} on {kind} fragments" if fragment.shape else f"{name} in {kind}" if kind else name


def staging(design: KernelDesign) -> str:
    """Return `staging ... in shared memory`, or nothing."""
    if design.step and design.output:
        slices = dict.fromkeys(f"{side}×{design.step.depth}" for side in design.output.size)
        operands = "both operands" if len(slices) == 1 else "the operands"
        return f"staging {listed(slices)} slices of {operands} in shared memory"
    sources = dict.fromkeys(f"`{tile.source}`" for tile in design.tiles if tile.source)
    return f"staging {listed(sources)} in shared memory" if sources else ""


def padding(design: KernelDesign) -> str:
    padded = [tile for tile in design.tiles if tile.padding]
    if len({tile.padding for tile in padded}) != 1:
        return ""
    names = listed(f"`{tile.name}`" for tile in padded)
    return f"each row of {names} is padded by {spelled(padded[0].padding, 'value')}"


def swizzling(design: KernelDesign) -> str:
    names = [f"`{tile.name}`" for tile in design.tiles if tile.swizzle]
    return f"an XOR swizzles the index into {listed(names)}" if names else ""


def copying(design: KernelDesign) -> str:
    stages = design.stages
    copier = "TMA" if design.uses_tma else "`cp.async`" if design.async_copy else ""
    if stages > 1:
        buffers = spelled(stages, "buffer")
        return f"{copier} fills {buffers} in turn" if copier else f"{buffers} are filled in turn"
    return f"{copier} copies into shared memory" if copier else ""


def splitting(design: KernelDesign) -> str:
    if not design.splits:
        return ""
    adding = ", and add their sums with `atomicAdd`" if Combining.ATOMICS in design.combining else ""
    return f"{spelled(design.splits, 'block')} share each tile's inner dimension{adding}"


def reducing(design: KernelDesign) -> str:
    ways = design.combining
    if Combining.SHUFFLES in ways and Combining.TREE in ways:
        return "it reduces with a tree in shared memory and with warp shuffles"
    if Combining.PARTIALS in ways:
        return "each warp reduces with shuffles, and the warps' results meet in shared memory"
    if Combining.TREE in ways:
        return "it reduces with a tree in shared memory"
    return "it reduces with warp shuffles" if Combining.SHUFFLES in ways else ""


def as_sentence(*clauses: str, joint: str = "; ") -> str:
    return f"{capital(text)}." if (text := joint.join(filter(None, clauses))) else ""


def _launch(design: KernelDesign) -> str:
    if not design.threads:
        return ""
    blocks = counted(design.blocks, "block") if design.blocks else "blocks"
    shared = f", with {size(design.shared_bytes)} of shared memory each" if design.shared_bytes else ""
    return f"`{design.kernel}` runs in {blocks} of {counted(design.threads, 'thread')}{shared}"


def _multiplying(design: KernelDesign) -> str:
    return f"it multiplies with {instruction(design.fragment)}" if design.fragment else ""


def _tiling(design: KernelDesign) -> list[str]:
    output, fragment, staged = design.output, design.fragment, staging(design)
    if not output:
        return [_launch(design), _multiplying(design)]
    if output.of_thread == (1, 1) and design.shared_bytes == 0 and not design.constants:
        sides = "×".join(f"{side:,}" for side in design.block)
        own = f"each thread computes one output, in blocks of {sides} threads"
        return [f"{own}, and reads both operands straight from global memory"]
    whole = f"{a_block(design)} computes {a_tile(output.size)}"
    if design.is_persistent:
        whole = f"{a_block(design)} stays on each SM, and computes one {output.size} tile after another"
    if not fragment:
        kept = design.sums and (design.sums.size.area if 1 in design.sums.size else design.sums.size)
        sums = f"each thread keeps {kept} sums in registers" if kept else ""
        own = "each thread computes one output" if output.of_thread == (1, 1) else sums
        return [", ".join(filter(None, (whole, staged))), own]
    how = f"with {instruction(fragment)}" + (
        ", loaded straight from global memory" if fragment.from_global else ""
    )
    if output.of_warp and output.of_warp != output.size:
        covers = f"{a_block(design)} covers {output.size}"
        return [
            f"each warp computes {a_tile(output.of_warp)} {how}",
            ", ".join(filter(None, (covers, staged))),
        ]
    return [", ".join(filter(None, (f"{whole} {how}", staged)))]


def product_details(design: KernelDesign) -> str:
    bias = "one lane of each warp then adds the bias" if design.bias_by_one_lane else ""
    vectors = "loads from global memory are 16 bytes wide" if design.vector_load else ""
    library = f"the kernel is {design.library.library}'s" if design.library else ""
    details = library, splitting(design), copying(design), swizzling(design), padding(design), vectors, bias
    return as_sentence(*[detail for detail in details if detail][:2], joint=", and ")


def sharing(design: KernelDesign, noun: str = "row", plural: str = "") -> str:
    """Say who takes a row of the output, which in attention is a query."""
    output, per_block = design.output, design.rows_per_block
    if output and output.whole_rows:
        rows, row = output.size.rows, TileSize(1, output.size.cols)
        if rows > 1 and row in (output.of_thread, output.of_warp):
            unit = "thread" if output.of_thread == row else "warp"
            return f"each {unit} takes one {noun}, in blocks of {design.threads} threads"
        return f"{a_block(design)} takes {spelled(rows, noun, plural)}"
    if per_block and per_block >= 1 and per_block.is_integer():
        every = f"each {noun}" if per_block == 1 else f"every {spelled(int(per_block), noun, plural)}"
        return f"there is {a_block(design)} for {every}"
    if per_block and round(1 / per_block, 6).is_integer():
        return (
            f"there are {spelled(round(1 / per_block), 'block')} of {design.threads} threads for each {noun}"
        )
    return _launch(design)


def _attending(design: KernelDesign) -> str:
    taking = sharing(design, "query", "queries")
    if design.output and design.output.whole_rows:
        taking = sharing(design, "query of one head", "queries of one head")
    if design.step:
        walks = "and walks" if design.output else "which walks"
        # Only a traced step shows that keys and values are both staged.
        over = "keys and values" if design.step.place else "keys"
        taking += f", {walks} over the {over} {design.step.depth} at a time"
        taking += " through shared memory" if design.step.place else ""
    scores = "the scores never reach global memory" if design.keeps_scores else ""
    if design.writes_scores:
        scores = "it writes the softmax of the scores to global memory"
    details = (
        _multiplying(design) or reducing(design),
        copying(design) or swizzling(design) or padding(design),
    )
    return sentences(as_sentence(taking, scores), as_sentence(*details, joint=", and "))


def calling(design: KernelDesign) -> str:
    """Return what follows `calls` or `call`, for a library's kernel."""
    name = design.library and (f"`{design.library.name}`" if design.library.name else design.library.library)
    return sentences(name, design.per_head and "once for each head")


def adding_bias(design: KernelDesign) -> str:
    if design.library and design.library.adds_bias:
        return "the epilogue adds the bias"
    return f"`{design.bias_kernel}` adds the bias" if design.bias_kernel else ""


def kernel_text(design: KernelDesign) -> str:
    """Return a sentence or two on one kernel, or nothing if nothing is known of it."""
    fused = f"it does the work of {listed(map(label, design.fused))}" if design.fused else ""
    if design.library and not design.output:
        precision = design.library.precision and f", in {design.library.precision}"
        return as_sentence(f"it calls {calling(design)}{precision}", adding_bias(design), joint=", and ")
    match design.role:
        case KernelRole.PRODUCT:
            return sentences(as_sentence(*_tiling(design)), as_sentence(fused) or product_details(design))
        case KernelRole.ATTENTION:
            return _attending(design)
        case KernelRole.SOFTMAX | KernelRole.LAYERNORM:
            return sentences(as_sentence(sharing(design), reducing(design)), as_sentence(fused))
    return as_sentence(_launch(design), _multiplying(design) or reducing(design))
