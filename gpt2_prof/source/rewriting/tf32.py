"""Letting cuBLAS multiply floats in TF32, on the tensor cores."""

import re
from collections.abc import Collection, Iterator

from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import capital, listed
from gpt2_prof.source.control import LOOPS
from gpt2_prof.source.edits import SourceEdit
from gpt2_prof.source.rewriting.statements import CHECKER, Layout, in_block
from gpt2_prof.source.rewriting.written import TextChange, WrittenCode, callee, replacing, uses_of
from gpt2_prof.source.syntax import Syntax, arguments_of
from gpt2_prof.source.values import Expression

MATH_MODE, COMPUTE_TYPE = "CUBLAS_TF32_TENSOR_OP_MATH", "CUBLAS_COMPUTE_32F_FAST_TF32"
PLAIN_TYPES = ("CUBLAS_COMPUTE_32F", "CUBLAS_COMPUTE_32F_PEDANTIC", "cublas_compute_type")
FOLLOWS_THE_MODE = re.compile(r"cublasSgemm(?:Batched|StridedBatched)?(?:_v2)?")
HAS_A_TYPE = re.compile(r"cublasGemm\w*Ex|cublasLtMatmulDescCreate")


def _calls_beside(product: Expression) -> list[Syntax]:
    return [node for node in product.frame.body.descendants() if callee(node)]


def _compute_types(product: Expression) -> Iterator[TextChange]:
    calls = (call for call in _calls_beside(product) if HAS_A_TYPE.fullmatch(callee(call)))
    for arguments in map(arguments_of, calls):
        written = arguments[-2] if len(arguments) > 1 else None  # before the algorithm, or the scale's type
        if written and written.text in (*PLAIN_TYPES, "CUDA_R_32F"):
            yield replacing(written, COMPUTE_TYPE)


def _math_mode(products: list[Expression], code: WrittenCode) -> Iterator[TextChange]:
    """Set the mode just before a function's products, so that it holds wherever the handle comes from."""
    first, handle = products[0], arguments_of(products[0].node)[0]
    settings = (arguments_of(call) for call in _calls_beside(first) if callee(call) == "cublasSetMathMode")
    if modes := [own[1] for own in settings if len(own) == 2 and own[0].text == handle.text]:
        yield from (replacing(mode, MATH_MODE) for mode in modes if mode.text != MATH_MODE)
        return
    variable = first.at(handle).variable
    made = (
        [use for use in uses_of(variable, first.frame.function) if use.parent and use.parent.operator == "&"]
        if variable
        else []
    )
    ready = max((node.end for node in (*made, *([variable.declarator] if variable else []))), default=0)
    covered: list[Syntax] = []
    for product in products:
        around = [outer for outer in product.node.ancestors() if in_block(outer) and outer.start >= ready]
        if not around or any(block in covered for block in product.node.ancestors()):
            continue
        statement = [outer for outer in around if outer is around[0] or outer.kind in LOOPS][-1]
        if statement.parent and not code.is_conditional(statement, first.frame.function):
            covered.append(statement.parent)
            checker = next(filter(CHECKER.search, map(callee, product.node.ancestors())), None)
            call = f"cublasSetMathMode({code.text(handle)}, {MATH_MODE})"
            yield Layout(code, statement).added_before(
                statement, f"{checker}({call});" if checker else f"{call};"
            )


def with_tf32(code: WrittenCode, places: Collection[Place]) -> list[SourceEdit]:
    """`places` are the lines of the products."""
    calls = [call for call in code.calls_at(places) if arguments_of(call.node)]
    plain = (call for call in calls if FOLLOWS_THE_MODE.fullmatch(callee(call.node)))
    by_handle = grouped(plain, lambda call: (call.frame.body, arguments_of(call.node)[0].text))
    modes = [change for products in by_handle.values() for change in _math_mode(products, code)]
    typed = (call for call in calls if re.fullmatch(r"cublasGemm\w*Ex|cublasLtMatmul", callee(call.node)))
    types = [change for call in typed for change in _compute_types(call)]
    clauses = [
        *([f"set `{MATH_MODE}` on the handle before the products"] if modes else []),
        *([f"give the products the compute type `{COMPUTE_TYPE}`"] if types else []),
    ]
    return code.edits(f"{capital(listed(clauses))}.", [*modes, *types])
