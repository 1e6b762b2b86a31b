"""What verification must say of the mutants in path_mutants.py. A cause that it names must be true."""

from path_mutants import PATH_MUTANTS

from gpt2_prof.measure.verify.likely_causes import A_RACE, MISALIGNED, PARTIAL_TILE, SHARED_BY_SEQUENCES

# Words of the one known mistake that each may be charged with. The others may be charged with none.
MISTAKES = {
    "weights_kept_by_shape": "the weights of an earlier call",
    "fused_layernorm_epsilon": "a layernorm's epsilon",
}
# Words that must be said of it.
FACTS = {
    "short_prompts_cache_first_sequence": (SHARED_BY_SEQUENCES,),
    "long_decode_loses_a_key": ("the previous token is lost",),
    "fused_mean_misses_addend": ("B×T from 900 to", "Only the wrong calls launch add_layernorm_kernel"),
    "few_rows_drop_bias": ("the bias is left out", "B×T from 1 to 8"),
    "middle_lengths_drop_tail": ("T from 257 to 512",),
    "later_sequences_use_first_keys": ("B from 5 to 32",),
    "tuned_length_scales_by_t": ("1x192",),
    "weights_kept_by_shape": ("the weights of an earlier call",),
    "last_token_is_clamped": ("the first, last and repeated tokens",),
}


def assert_is_caught_truly(name, checks):
    at_fault, failures = PATH_MUTANTS[name].op, [check for check in checks if not check.passed]
    said = "\n".join(check.describe() for check in failures)
    # Only generation calls a cache's kernels, but they are attention's.
    guilty = {at_fault, "attention"} if at_fault == "generate" else {at_fault}
    wrong = {check.op for check in failures}
    assert wrong & guilty, said
    assert wrong <= {*guilty, "forward", "generate"}, said
    assert "forward" not in wrong or at_fault != "generate", said
    untrue = {A_RACE, MISALIGNED, PARTIAL_TILE, SHARED_BY_SEQUENCES}.difference(FACTS.get(name, ()))
    assert [cause for cause in untrue if cause in said] == [], said
    assert all(MISTAKES.get(name, "\0") in check.mistake.what for check in failures if check.mistake), said
    assert [words for words in FACTS.get(name, ()) if words not in said] == [], said
