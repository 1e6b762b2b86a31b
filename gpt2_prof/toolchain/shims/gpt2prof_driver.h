// Opens a team's model, and drives it token by token. workloads/generator.py calls these entry points.
// shim.py defines GPT2PROF_GLOBALS, GPT2PROF_OWN_LOOP and GPT2PROF_RESIZES as 0 or 1.
// Every name has a prefix, so that none collides with one of the team's macros.

#if GPT2PROF_GLOBALS
extern bool g_enable_kv_cache, g_is_prefill;
extern float* g_kv_cache;
extern int g_layer_idx, g_current_pos;
#endif

static GPT2 gpt2prof_model;
static struct { int g_magic, g_version, g_positions, g_vocab, g_layers, g_heads, g_channels, g_padded; } gpt2prof_header;

// Where the latest step left each sequence's last logits. g_first is null until there has been a step.
static struct { const float* g_first; size_t g_stride; int g_count; } gpt2prof_rows;
static float* gpt2prof_gathered = nullptr;  // a copy of those rows, side by side
static unsigned long long gpt2prof_draws = 0;

#if GPT2PROF_GLOBALS && !GPT2PROF_RESIZES
// The first pass fixes this model's shape. A copy from before that pass shares the weights, and decodes.
static GPT2 gpt2prof_decoder;
#else
static GPT2& gpt2prof_decoder = gpt2prof_model;
#endif

#if GPT2PROF_GLOBALS
static std::string gpt2prof_first_position;

// A pass of one token reads either row 0 of wpe, or row g_current_pos if the team has added that offset.
// With the new token's row copied over row 0, both are right.
static void gpt2prof_embed_at(int g_position) {
    float* g_table = gpt2prof_model.params.wpe;
    const size_t g_width = gpt2prof_header.g_channels, g_bytes = g_width * sizeof(float);
    if (gpt2prof_first_position.empty()) {
        gpt2prof_first_position.resize(g_bytes);
        gpt2prof_copy(gpt2prof_first_position.data(), g_table, g_bytes);
    }
    if (g_position) gpt2prof_copy(g_table, g_table + g_position * g_width, g_bytes);
    else gpt2prof_copy(g_table, gpt2prof_first_position.data(), g_bytes);
}

// What the course's test does before a new sequence.
static void gpt2prof_reset_cache(bool g_enabled) {
    if (g_kv_cache) cudaFree(g_kv_cache);
    g_kv_cache = nullptr;
    g_enable_kv_cache = g_enabled;
    g_is_prefill = true;
    g_layer_idx = g_current_pos = 0;
}
#endif

extern "C" {

void gpt2prof_open(const char* g_path) {
    if (FILE* g_file = fopen(g_path, "rb")) {
        if (fread(&gpt2prof_header, sizeof gpt2prof_header, 1, g_file) != 1) gpt2prof_header = {};
        fclose(g_file);
    }
    gpt2prof_rows = {};
    gpt2prof_model = GPT2{};
    gpt2_build_from_checkpoint(&gpt2prof_model, g_path);
#if GPT2PROF_GLOBALS
    g_enable_kv_cache = false;
    gpt2prof_first_position.clear();
    if (!GPT2PROF_RESIZES) memcpy((void*)&gpt2prof_decoder, &gpt2prof_model, sizeof(GPT2));
#endif
}

void gpt2prof_close() {
#if GPT2PROF_GLOBALS
    gpt2prof_reset_cache(false);
#endif
    gpt2_free(&gpt2prof_model);
}

// After a forward pass, (B, T, Vp). After a step, (B, Vp).
float* gpt2prof_logits() {
    if (!gpt2prof_rows.g_first) return gpt2prof_model.acts.output;
    const size_t g_width = gpt2prof_header.g_padded;
    cudaFree(gpt2prof_gathered);
    cudaMalloc((void**)&gpt2prof_gathered, gpt2prof_rows.g_count * g_width * sizeof(float));
    for (int g_row = 0; g_row < gpt2prof_rows.g_count; g_row++)
        gpt2prof_copy(gpt2prof_gathered + g_row * g_width, gpt2prof_rows.g_first + g_row * gpt2prof_rows.g_stride,
                      g_width * sizeof(float));
    return gpt2prof_gathered;
}

// After a step, carries a change of the gathered logits back to the model's own.
void gpt2prof_scatter_logits() {
    const size_t g_width = gpt2prof_header.g_padded;
    for (int g_row = 0; g_row < gpt2prof_rows.g_count; g_row++)
        gpt2prof_copy(const_cast<float*>(gpt2prof_rows.g_first) + g_row * gpt2prof_rows.g_stride,
                      gpt2prof_gathered + g_row * g_width, g_width * sizeof(float));
}

// Before the ops are called by themselves, in case the team's switch starts as true.
void gpt2prof_switch_cache_off() {
#if GPT2PROF_GLOBALS
    g_enable_kv_cache = false;
#endif
}

#if GPT2PROF_GLOBALS
// For attention by itself: its next call is the first layer's, at this position. 0 begins new sequences.
void gpt2prof_first_layer_at(int g_position) {
    if (g_position == 0) return gpt2prof_reset_cache(true);
    g_is_prefill = false;
    g_layer_idx = 0;
    g_current_pos = g_position;
}

void gpt2prof_drop_cache() { gpt2prof_reset_cache(false); }
#endif

// For calling an op without torch. The result is null if the GPU is full.
void* gpt2prof_allocate(size_t g_bytes) {
    void* g_memory = nullptr;
    cudaMalloc(&g_memory, g_bytes);
    return g_memory;
}

void gpt2prof_release(void* g_memory) { cudaFree(g_memory); }

int gpt2prof_has_cache() { return GPT2PROF_GLOBALS || GPT2PROF_OWN_LOOP; }
int gpt2prof_resizes() { return GPT2PROF_RESIZES; }
int gpt2prof_positions() { return gpt2prof_header.g_positions; }
int gpt2prof_vocab() { return gpt2prof_header.g_vocab; }

void gpt2prof_seed(int g_seed) {
    gpt2prof_draws = static_cast<unsigned long long>(g_seed) << 20;
    srand(g_seed + 1u);  // for a gpt2_step that samples with rand(). Seeds 0 and 1 would give the same draws.
}

// Whether the overlay has failed to clear g_is_prefill.
int gpt2prof_stuck_in_prefill() {
#if GPT2PROF_GLOBALS
    return g_is_prefill;
#else
    return 0;
#endif
}

// What the caller owes the cache before a step at this position. It is not timed.
void gpt2prof_before_step(int g_position) {
#if GPT2PROF_GLOBALS
    gpt2prof_embed_at(g_position);
    if (g_position == 0) return gpt2prof_reset_cache(true);
    g_current_pos = g_position;
    // Overlays count to twelve layers. In a smaller model they can't tell where a pass ends.
    if (gpt2prof_header.g_layers != 12) g_is_prefill = false, g_layer_idx = 0;
#endif
}

// The team's share of a step. g_last is the index, among these T tokens, of the one whose logits count.
void gpt2prof_pass(int* g_tokens, int g_b, int g_t, int g_position, int g_last, float g_heat, int* g_next) {
    const size_t g_width = gpt2prof_header.g_padded;
#if GPT2PROF_OWN_LOOP
    gpt2prof_rows = {gpt2_step(&gpt2prof_model, g_tokens, g_b, g_t, g_position, g_heat, g_next), g_width, g_b};
#else
    GPT2* g_model = g_position ? &gpt2prof_decoder : &gpt2prof_model;
    gpt2_forward(g_model, g_tokens, g_b, g_t);
    gpt2prof_rows = {g_model->acts.output + g_last * g_width, g_t * g_width, g_b};
#endif
}

void gpt2prof_step(int* g_tokens, int g_b, int g_t, int g_position, int g_last, float g_heat, int* g_next) {
    gpt2prof_pass(g_tokens, g_b, g_t, g_position, g_last, g_heat, g_next);
    if (!GPT2PROF_OWN_LOOP)
        gpt2prof_sample(g_next, gpt2prof_rows.g_first, gpt2prof_rows.g_stride, g_b, gpt2prof_header.g_vocab,
                        g_heat, gpt2prof_draws++);
}

}  // extern "C"
