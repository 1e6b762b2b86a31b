# As in the course, a folder is tested by copying its files over kernels/ first.
NVCC = nvcc
CFLAGS = -O3 -arch=sm_86 -std=c++17 -rdc=true -g -lineinfo
LDLIBS = -lcublas
HEADERS = gpt2.cuh $(wildcard kernels/*.cuh utils/*.cuh)
PROGRAMS = test_gpt2 local_attn_verify verify_kv_cache

.PHONY: all run clean

all: test_gpt2

# local_attn_verify needs kernels_req_5 copied in, and verify_kv_cache needs kernels_req_6.
$(PROGRAMS): %: %.cu $(HEADERS)
	$(NVCC) $(CFLAGS) -o $@ $< $(LDLIBS)

run: test_gpt2
	./test_gpt2 gpt2_124M.bin

clean:
	rm -f $(PROGRAMS)
