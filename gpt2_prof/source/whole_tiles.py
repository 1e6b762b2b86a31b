"""The tests that let a kernel work on a tile only if all of it lies inside the matrix."""

from gpt2_prof.core.places import Place
from gpt2_prof.source.bounds_checks import joined_by
from gpt2_prof.source.control import branches_before
from gpt2_prof.source.rewriting.threads import is_stored_to, varies
from gpt2_prof.source.rewriting.written import KernelEntry, callee
from gpt2_prof.source.syntax import bare
from gpt2_prof.source.values import Expression, depends_on


def _tests_the_far_edge(test: Expression) -> bool:
    """Whether it is `start + TILE <= size`."""
    if test.node.operator != "<=":
        return False
    end, size = test.parts("left", "right")
    is_size = not (varies(size) or depends_on(size, "blockIdx"))
    return is_size and bare(end.node).operator == "+" and depends_on(end, "blockIdx")


def guards_of_whole_tiles(entry: KernelEntry) -> list[Place]:
    """Return those without an `else` that a store depends on."""
    stores = (p for p in entry.reached if callee(p.node) == "store_matrix_sync" or is_stored_to(p.node))
    branches = (b for store in stores for b in branches_before(store) if not b.node.child("alternative"))
    guards = (
        branch.node.place
        for branch in branches
        for whole in branch.parts("condition")
        if any(map(_tests_the_far_edge, joined_by(whole, "&&")))
    )
    return list(dict.fromkeys(guards))
