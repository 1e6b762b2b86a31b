// Comes between gpt2.cuh's kernel headers and its own code (see instrument.py).
// Each call that gpt2.cuh makes now runs inside a range: the temporary lives to the end of the statement.
#define encoder_forward(...) (Gpt2profRange("encoder"), encoder_forward(__VA_ARGS__))
#define layernorm_forward(...) (Gpt2profRange("layernorm"), layernorm_forward(__VA_ARGS__))
#define residual_forward(...) (Gpt2profRange("residual"), residual_forward(__VA_ARGS__))
#define gelu_forward(...) (Gpt2profRange("gelu"), gelu_forward(__VA_ARGS__))

#define GPT2PROF_ATTENTION(out, qkvr, att, inp, b, t, c, ...) \
    gpt2prof_prefill(out, (b) * (t), c), gpt2prof_prefill(qkvr, (b) * (t), 3 * (c)), Gpt2profRange("attention")
#define attention_forward(...) (GPT2PROF_ATTENTION(__VA_ARGS__, 0), attention_forward(__VA_ARGS__))

#define GPT2PROF_MATMUL(out, inp, weight, bias, b, t, c, oc, ...) \
    gpt2prof_prefill(out, (b) * (t), oc), Gpt2profRange((b) * (t), (oc), (c))
#define matmul_forward(...) (GPT2PROF_MATMUL(__VA_ARGS__, 0), matmul_forward(__VA_ARGS__))
