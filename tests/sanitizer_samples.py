"""Made-up findings in compute-sanitizer's form, without its prefix."""

ONE_ERROR, ONE_RACE = "ERROR SUMMARY: 1 error", "RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)"


def race(kernel, place=""):
    return [
        f"Error: Race reported between Write access at {kernel}+0x5a0{place}",
        f"    and Read access at {kernel}+0x7c0{place} [64 hazards]",
        "",
    ]


def uninitialized(kernel):
    return ["Uninitialized __global__ memory read of size 4 bytes", f"    at {kernel}+0x2f0", ""]


def divergence(place, *callers):
    frames = (f"        Device Frame: {caller}" for caller in callers)
    return ["Barrier error detected. Divergent thread(s) in block.", f"    at {place}", *frames, ""]


CUBLAS_RACE = race("ampere_sgemm_128x64_tn")
GROUP_SYNC = divergence(
    "cooperative_groups::__v1::thread_block::sync()+0x90 in cooperative_groups.h:650",
    "softmax_kernel(float *)+0x90 in softmax.cuh:21",
)
