"""The answers that come from a kernel's source, and the questions that must not be asked of it."""

import pytest

from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.report.demo.folders import Demo
from gpt2_prof.runs.manifest import VariantRecord

LAUNCH = """
void matmul_forward(float* out, const float* inp, const float* weight, const float* bias,
                    int B, int T, int C, int OC) {
    kernel<<<%s, 64>>>(out, inp, weight, B * T);
}
"""


def source_of(name, texts, changed):
    record = VariantRecord(name=name, files={file: file for file in texts}, changed=changed)
    return TeamSource(record, texts)


def asked(header, **others):
    """Return each question on a folder with this matmul.cuh, with its answer and its lines of code."""
    texts = {"gpt2.cuh": '#include "kernels/matmul.cuh"', "kernels/matmul.cuh": header}
    texts |= {f"kernels/{name}.cuh": text for name, text in others.items()}
    topics = Demo({"req_4": source_of("req_4", texts, list(texts))}).questions("req_4").topics
    return {q.text: (q.answer, [line.code for line in q.lines]) for own in topics.values() for q in own}


def kernel(body, before="", grid="(B * T + 63) / 64"):
    head = "__global__ void kernel(float* out, const float* inp, const float* weight, int N) {"
    return f"{before}\n{head}\nint tid = threadIdx.x, i = blockIdx.x * 64 + tid;\n{body}\n}}{LAUNCH % grid}"


def on(word, header, **others):
    return [found for text, found in asked(header, **others).items() if word in text]


TILED = """__shared__ float tile[64];
float sum = 0;
for (int k = 0; k < N; k += 64) {
    tile[tid] = k + tid < N ? inp[k + tid] : 0.0f;
    __syncthreads();
    for (int j = 0; j < 64; j++) sum += tile[j];
    __syncthreads();
}
if (i < N) out[i] = sum;"""


def test_one_barrier_waits_for_the_tile_and_the_other_guards_it():
    (first, lines), (second, _) = on("__syncthreads", kernel(TILED))
    assert "writes to `tile` are done" in first and "overwrite" not in first
    assert [line.split()[0] for line in lines] == ["tile[tid]", "__syncthreads();", "for"]
    assert "have read `tile`, which the loop's next round writes" in second and "are done" not in second


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("if (tid % 32 == 0) s[tid / 32] = 1;\n__syncthreads();\nout[i] = s[tid / 32];", "writes to `s`"),
        ("out[i] = inp[i];\n__syncthreads();", "protects nothing"),
        ("if (tid == 0) out[0] = 1;\n__syncthreads();\nfloat x = out[0];", "writes to `out`"),
        ("float* row = s + 8;\nrow[tid] = 1;\n__syncthreads();\nout[i] = s[0];", "writes to `s`"),
    ],
)
def test_a_barrier_is_explained_by_what_it_stands_between(body, words):
    ((answer, _),) = on("__syncthreads", kernel(f"__shared__ float s[72];\n{body}"))
    assert words in answer


@pytest.mark.parametrize(
    "body",
    [
        "__shared__ float s[64];\nfill(s);\n__syncthreads();\nout[i] = s[0];",
        '__shared__ float s[64];\nasm("cp.async.wait_all;");\n__syncthreads();\nout[i] = s[0];',
        "__shared__ Tiles s;\ns.a[tid] = 1;\n__syncthreads();\nout[i] = s.b[0];",
        "__shared__ float s[64];\nauto f = [&] { s[tid] = 1; };\nrun(f);\n__syncthreads();\nout[i] = s[0];",
    ],
    ids=["an unknown call", "assembly", "a struct", "a lambda"],
)
def test_a_barrier_whose_accesses_are_hidden_gets_no_question(body):
    assert not on("__syncthreads", kernel(body))


def test_shared_memory_holds_copies_only_if_nothing_is_computed():
    ((answer, _),) = on("shared memory", kernel(TILED))
    assert "`tile` holds values of `inp`" in answer
    body = "__shared__ float s[64];\nfloat x = inp[i];\nx += inp[i + 1];\ns[tid] = x;\nout[i] = s[0];"
    ((answer, _),) = on("shared memory", kernel(body))
    assert "`inp`" not in answer and "hand values" in answer


def test_code_that_constants_switch_off_is_not_asked_about():
    body = "if (N > 0 && TILE % 16 == 0) {\natomicAdd(out, 1.0f);\n}"
    assert on("atomicAdd", kernel(body, "#define TILE 32"))
    assert not on("atomicAdd", kernel(body, "#define TILE 4"))


def test_a_namesake_in_a_header_that_the_model_does_not_include_is_left_out():
    helper = "__device__ void add(float* to) { %s; }"
    header = kernel("add(out);", helper % "*to += 1")
    assert not on("atomicAdd", header, local_attention=helper % "atomicAdd(to, 1.0f)")


def test_a_bounds_check_is_put_down_to_the_grid_only_if_that_is_rounded_up():
    assert on("bounds", kernel(TILED))[0][1] == ["if (i < N) out[i] = sum;"]
    assert not on("bounds", kernel(TILED, grid="B * T / 64"))
    assert "inp[k + tid]" in on("zero", kernel(TILED))[0][1][0]


def test_neither_a_folders_name_nor_a_comment_makes_an_online_softmax():
    plain = """// flash attention, with an online softmax: expf(old_max - new_max)
float top = -INFINITY, sum = 0;
for (int j = 0; j < N; j++) top = fmaxf(top, inp[j]);
for (int j = 0; j < N; j++) sum += expf(inp[j] - top);"""
    assert on("maximum subtracted", kernel(plain)) and "online" not in str(asked(kernel(plain)))
    online = """float top = -INFINITY, sum = 0;
for (int j = 0; j < N; j++) {
    float next = fmaxf(top, inp[j]);
    sum = sum * expf(top - next) + expf(inp[j] - next);
    top = next;
}"""
    assert "online softmax" in on("one maximum", kernel(online))[0][0]


@pytest.mark.parametrize(
    ("flags", "product"),
    [
        ("CUBLAS_OP_T, CUBLAS_OP_N", "`inp` · `weight`ᵀ in"),
        ("CUBLAS_OP_N, CUBLAS_OP_N", "`inp` · `weight` in"),
        ("CUBLAS_OP_N, CUBLAS_OP_T", "`inp`ᵀ · `weight` in"),
        ("chosen(), CUBLAS_OP_N", None),
    ],
)
def test_a_cublas_call_is_read_by_its_own_flags(flags, product):
    call = f"cublasSgemm(handle, {flags}, OC, B * T, C, &one, weight, C, inp, C, &zero, out, OC);"
    answers = [answer for answer, _ in on("cublasSgemm", LAUNCH.replace("kernel<<<%s, 64>>>", f"{call} f"))]
    assert [f"`out` gets {product}" in answer for answer in answers] == ([True] if product else [])


def test_a_kernel_copied_from_the_baseline_is_asked_about_there_alone():
    def kernels_of_folder(header):
        files = {"gpt2.cuh": '#include "kernels/matmul.cuh"', "kernels/matmul.cuh": kernel(TILED)}
        own = source_of("req_0", files | {"kernels/matmul.cuh": header}, ["kernels/matmul.cuh"])
        topics = Demo({"baseline": source_of("baseline", files, []), "req_0": own}).questions("req_0").topics
        return "`kernel`" in topics

    assert not kernels_of_folder(kernel(TILED, "int unrelated;"))
    assert kernels_of_folder(kernel(TILED, grid="B * T"))


@pytest.mark.parametrize(
    ("body", "is_said"),
    [
        ("if (i < N) out[i] = inp[i];", True),
        ("for (int j = i; j < N; j += 64) out[j] = inp[j];", False),
        ("out[2 * i] = 0;\nout[2 * i + 1] = 0;", False),
        ("reinterpret_cast<float4*>(out)[i] = {};", False),
        ("if (tid % 32 == 0) out[i / 32] = 0;", False),
    ],
)
def test_a_thread_is_said_to_write_one_value_only_if_it_does(body, is_said):
    assert ("Each thread writes one value of `out`" in str(asked(kernel(body)))) == is_said


@pytest.mark.parametrize(
    "body",
    [
        "int j = tid;\ns[j] = inp[i];\n__syncthreads();\nj += 1;\nout[i] = s[j];",
        "float* next = s + 1;\ns[tid] = inp[i];\n__syncthreads();\nout[i] = next[tid];",
        "if (tid < 32) s[tid % 32] = inp[i];\n__syncthreads();\nout[i] = s[tid % 32];",
        "float x = out[i ^ 1];\n__syncthreads();\nout[i] = x;",
    ],
)
def test_a_barrier_that_is_needed_is_never_called_useless(body):
    answers = str(on("__syncthreads", kernel(f"__shared__ float s[72];\n{body}")))
    assert "not needed" not in answers and "protects nothing" not in answers


@pytest.mark.parametrize(
    "body",
    [
        "float x = inp[i];\nx = fmaxf(x, inp[0]);\nfloat top = x;\nx = inp[i];\nout[i] = expf(x - top);",
        "s[tid] = fmaxf(s[tid], s[0]);\nfloat top = s[0];\ns[tid] = inp[i];\nout[i] = expf(s[tid] - top);",
    ],
)
def test_a_variable_that_holds_a_maximum_and_then_a_score_makes_no_online_softmax(body):
    header = kernel(f"__shared__ float s[64];\n{body}")
    assert on("maximum subtracted", header) and not on("one maximum", header)


def test_a_test_of_the_threads_number_alone_is_not_put_down_to_the_grid():
    assert not on("bounds", kernel("if (tid < N) out[i] = inp[i];"))


@pytest.mark.parametrize("test", ["extra", "extra != NULL && N > 0"])
@pytest.mark.parametrize(("passed", "is_launched"), [("bias", True), ("nullptr", False)])
def test_a_kernel_behind_a_test_of_a_null_argument_is_not_launched(test, passed, is_launched):
    helper = f"""__global__ void add(float* out) {{ out[threadIdx.x] += 1; }}
void finish(float* out, const float* extra, int N) {{ if ({test}) add<<<1, 64>>>(out); }}"""
    header = kernel("out[i] = 0;", helper).replace("B * T);", f"B * T); finish(out, {passed}, C);")
    assert bool(on("Which kernels", header)) == is_launched
