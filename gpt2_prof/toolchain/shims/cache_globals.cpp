// The KV cache's globals, which the course's test program defines. A team's own definitions win over these.
__attribute__((weak)) bool g_enable_kv_cache = false;
__attribute__((weak)) float* g_kv_cache = nullptr;
__attribute__((weak)) int g_layer_idx = 0;
__attribute__((weak)) bool g_is_prefill = true;
__attribute__((weak)) int g_current_pos = 0;
