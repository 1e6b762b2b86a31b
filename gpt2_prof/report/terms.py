"""The terms that a report uses: a few words where each first appears, and a glossary for the HTML page."""

import re
from collections.abc import Sequence
from dataclasses import replace

from gpt2_prof.report.blocks import Block, Paragraph, Terms

# The words that a reader who knows CUDA may not, by a pattern that finds each.
GLOSSES = {
    "floors?": "the least time that the GPU's peak arithmetic and bandwidth allow",
    "sectors": "32-byte pieces of memory",
    "wavefronts": "steps of shared memory",
    "stack": "several folders combined",
    "prefill": "the pass over the prompt",
    "perplexity": "the model's surprise at a text",
    "RMSE": "root mean square error",
    "SMs": "the GPU's processors",
}

# By a pattern that finds the term in the text.
TERMS = {
    r"\bnsys\b|\bncu\b": (
        "nsys, ncu",
        "NVIDIA's profilers: nsys traces a pass, and ncu reads a kernel's counters.",
    ),
    r"\bSMs?\b": ("SM", "One of the GPU's processors. A block runs on one SM, as warps of 32 threads."),
    r"\bceilings?\b": ("Ceiling", "The GPU's best rate of arithmetic or of memory traffic."),
    r"\bfloors?\b": (
        "Floor",
        "The least time for a kernel: its useful arithmetic at the ceiling, or one trip to DRAM for each "
        "byte that it needs, whichever takes longer.",
    ),
    r"\bL[12]\b|DRAM": (
        "L1, L2, DRAM",
        "Each SM's cache, the cache that all SMs share, and the GPU's main memory.",
    ),
    r"\bsectors?\b|coalesced": (
        "Sector",
        "The 32 bytes in which global memory is served. A warp's access is coalesced if it touches no more "
        "sectors than its data needs, which is the ideal.",
    ),
    r"wavefront|bank conflict": (
        "Wavefront",
        "One step of shared memory, which serves one word from each of its 32 banks. A bank conflict takes "
        "more steps.",
    ),
    r"occupancy": ("Occupancy", "The share of an SM's warp slots that hold a warp."),
    r"\bpipe\b|instruction issue": (
        "Pipe, issue",
        "A pipe is an SM's unit for one kind of instruction, and issue hands instructions to the pipes. Busy "
        "means the share of a unit's peak rate.",
    ),
    r"of warp time|\bstall|warps spend": (
        "Stall",
        "A cycle in which a warp can't issue. ncu samples these, and counts each at the line that waits.",
    ),
    r"TF32|FP16": (
        "TF32, FP16",
        "Formats that tensor cores multiply, with 10 fraction bits to FP32's 23. TF32 keeps FP32's range.",
    ),
    r"roofline|ridge": (
        "Roofline",
        "The speed that the ceilings allow, against FLOP for each DRAM byte. Left of the ridge DRAM sets it.",
    ),
    r"NVTX": ("NVTX", "Marks that the program puts around each op, for the profilers."),
    r"Sanitizers": (
        "Sanitizers",
        "NVIDIA's checks for bad addresses (memcheck), reads of unwritten memory (initcheck), races "
        "(racecheck) and misplaced barriers (synccheck).",
    ),
    r"CUDA graph": (
        "CUDA graph",
        "A recorded pass that one call replays. An eager pass launches one by one.",
    ),
    r"mma\.sync|wgmma": ("mma.sync, wgmma", "Tensor-core instructions, for one warp and for four."),
    r"perplexity": ("Perplexity", "How surprised a model is by a text. Lower is better."),
    r"\bTMA\b": ("TMA", "The unit of newer GPUs that copies whole tiles to and from shared memory."),
    r"Amdahl": ("Amdahl's law", "Speeding up a part can save no more than that part's time."),
    r"\brace\b": ("Race", "Two threads access one word, at least one writes, and no barrier orders them."),
    r"\bstack\b": ("Stack", "Several overlays, each an optimization's folder, copied over the baseline."),
    r"KV cache|\bprefill\b": (
        "KV cache",
        "Every layer's keys and values for the tokens so far, kept so that a new token need not recompute "
        "them.",
    ),
    r"\bprefill\b|decode step": (
        "Prefill, decode",
        "Prefill is the pass over the prompt, which gives the first new token. Each decode step then adds "
        "one token to each sequence; its context is the tokens so far.",
    ),
    r"flash attention": (
        "Flash attention",
        "Attention in one kernel that works through tiles of keys, and never stores the T×T scores.",
    ),
    r"windowed attention": ("Windowed attention", "A query sees only itself and the 128 tokens before it."),
    r"swizzl": ("Swizzling", "Storing each row of a shared tile in another order, to avoid bank conflicts."),
    r"cp\.async": ("cp.async", "A copy from global to shared memory that runs while the thread goes on."),
    r"RMSE": ("RMSE", "The root mean square of the errors against the reference."),
    r"\bfcproj\b|\bqkv\b": (
        "qkv, attproj, fc, fcproj, logits",
        "The matmuls before and after attention, those before and after GELU, and the last one. Attention's "
        "own products are QKᵀ and PV; a total for both includes the head permutes.",
    ),
}


def terms_used(text: str) -> Terms | None:
    found = [term for pattern, term in TERMS.items() if re.search(pattern, text, re.IGNORECASE)]
    return Terms(found) if found else None


def _with_glosses(text: str, unexplained: dict[str, str]) -> str:
    """Return the text with a gloss after each term that it is the first to use, outside code and brackets."""
    for term, gloss in list(unexplained.items()):
        uses = re.finditer(rf"`[^`]*`|@\{{[^}}]*\}}|\([^)]*\)|(\b(?:{term})\b)(?!['+-])", text)
        if use := next((match for match in uses if match[1]), None):
            text = f"{text[: use.end()]} ({gloss}){text[use.end() :]}"
            del unexplained[term]
    return text


def explained(blocks: Sequence[Block]) -> list[Block]:
    """Return the blocks with each of our own terms explained in the PDF's first paragraph that has it."""
    unexplained = dict(GLOSSES)
    return [
        replace(block, text=_with_glosses(block.text, unexplained))
        if isinstance(block, Paragraph) and block.in_pdf
        else block
        for block in blocks
    ]
