"""Removing the calls that make the host wait between launches."""

import re
from collections.abc import Collection

from gpt2_prof.core.places import Place
from gpt2_prof.core.words import counted
from gpt2_prof.source.edits import SourceEdit
from gpt2_prof.source.lexer import words
from gpt2_prof.source.rewriting.statements import plain_statement, removals
from gpt2_prof.source.rewriting.written import WrittenCode, callee, replacing

# With these, the wait may be all that orders two streams, a timer, or the host's own reads and writes.
NEEDS_A_WAIT = re.compile(
    r"cudaStreamCreate\w*|cudaStreamPerThread|cudaMallocManaged|__managed__|cudaMallocHost|cudaHost(?:Alloc|Register)"
    r"|cudaEventElapsedTime|chrono|clock_gettime|gettimeofday"
)


def _needs_its_waits(text: str) -> bool:
    found = words(text)
    copies_for_host = any(re.fullmatch(r"cudaMemcpy\w*Async", word) for word in found) and any(
        re.fullmatch(r"cudaMemcpy(?:DeviceToHost|HostToDevice|Default)", word) for word in found
    )
    return copies_for_host or any(map(NEEDS_A_WAIT.fullmatch, found))


def without_synchronizes(code: WrittenCode, name: str, places: Collection[Place]) -> list[SourceEdit]:
    """Remove the calls of `name` on these lines. Where the status is kept, it becomes that of the launch."""
    calls = [call for call in code.calls_at(places) if callee(call.node) == name]
    calls = [call for call in calls if not _needs_its_waits(code.texts[call.node.place.file])]
    statements = [statement for call in calls if (statement := plain_statement(call, code))]
    assigned = [call.node for call in calls if call.node.role in ("value", "right")]
    summary = f"Remove {counted(len(statements) + len(assigned), f'`{name}` call')}"
    if assigned:
        summary += ", and take the status from `cudaGetLastError`"
    changes = [
        *removals(code, statements, "sync|wait|finish|complete"),
        *(replacing(call, "cudaGetLastError()") for call in assigned),
    ]
    return code.edits(f"{summary}.", changes)
