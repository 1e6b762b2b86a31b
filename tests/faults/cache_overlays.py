"""examples/first_attempt, with more KV caches beside its own: right ones in other styles, and wrong ones."""

import shutil

from team_workspaces import REPOSITORY

EXAMPLE = REPOSITORY / "examples" / "first_attempt"
START = "int start = g_is_prefill ? 0 : g_current_pos;"
DEFINITIONS = (
    "bool g_enable_kv_cache = true, g_is_prefill = true;\nfloat* g_kv_cache = nullptr;\n"
    "int g_layer_idx = 0, g_current_pos = 0;\nstruct GPT2 {"
)
OFFSET = (
    "model->tokens, w.wte, w.wpe,",
    "model->tokens, w.wte, w.wpe + g_enable_kv_cache * g_current_pos * C,",
)
OWN_LOOP = """
const float* gpt2_step(GPT2* model, const int* tokens, int B, int T, int position, float, int* next) {
    static float* last = nullptr;
    int V = model->config.vocab_size, Vp = model->config.padded_vocab_size;
    if (position == 0) {
        cudaFree(g_kv_cache), cudaFree(last);
        g_kv_cache = nullptr;
        cudaMalloc(&last, B * Vp * sizeof(float));
    }
    g_enable_kv_cache = true, g_is_prefill = position == 0, g_current_pos = position, g_layer_idx = 0;
    gpt2_forward(model, (int*)tokens, B, T);
    g_enable_kv_cache = false;
    std::vector<float> row(Vp);
    for (int b = 0; b < B; b++) {
        const float* logits = model->acts.output + (b * T + T - 1) * Vp;
        cudaMemcpy(last + b * Vp, logits, Vp * sizeof(float), cudaMemcpyDefault);
        cudaMemcpy(row.data(), last + b * Vp, Vp * sizeof(float), cudaMemcpyDefault);
        next[b] = std::max_element(row.begin(), row.begin() + V) - row.begin();
    }
    return last;
}

void gpt2_free("""
WITH_LOOP = ("void gpt2_free(", OWN_LOOP)
# By name: the edits to kernels_req_6/attention.cuh, and those to kernels_op_13/gpt2.cuh, which reallocates.
RIGHT = {
    "resizing": ([], []),
    "own_globals": ([], [("struct GPT2 {", DEFINITIONS), OFFSET]),
    "own_loop": ([], [WITH_LOOP, OFFSET]),
}
WRONG = {
    "position_0": ([(START, "int start = 0;")], None),
    "embeds_0": ([], [WITH_LOOP]),
    "one_short": ([("values, start + 1,", "values, start,")], None),
    "shared_layers": ([("g_kv_cache + g_layer_idx * 2 * floats", "g_kv_cache")], None),
    "shared_sequences": ([("(size_t)(b * NH + h) * MAX_T", "(size_t)h * MAX_T")], None),
    "not_reset": (
        [
            (START, "static int cached = 0;\n    int start = min(cached, MAX_T - T);"),
            ("g_current_pos = start + T;", "cached = start + T;"),
        ],
        None,
    ),
    "stays_in_prefill": ([("g_is_prefill = false;", "")], None),
}


def _edited(source, target, edits):
    text = source.read_text()
    for old, new in edits:
        assert old in text, old
        text = text.replace(old, new)
    target.parent.mkdir(exist_ok=True)
    target.write_text(text)


def with_caches(root):
    shutil.copytree(EXAMPLE, root)
    for name, (attention, model) in (RIGHT | WRONG).items():
        folder = root / f"kernels_{name}"
        _edited(EXAMPLE / "kernels_req_6" / "attention.cuh", folder / "attention.cuh", attention)
        if model is not None:
            _edited(EXAMPLE / "kernels_op_13" / "gpt2.cuh", folder / "gpt2.cuh", model)
    return root
