NVCC = nvcc
LIBRARIES := $(CURDIR)/..
TINYLASS ?= $(LIBRARIES)/tinylass
CFLAGS = -O3 -arch=sm_86 -std=c++17 -rdc=true -g -lineinfo
INCLUDES = -I. -I${TINYLASS}/include \
           -I /projects/not/on/this/machine  # -I../commented/out
LDLIBS = -lcublas -lcublasLt

test_gpt2: test_gpt2.cu gpt2.cuh
	$(NVCC) $(CFLAGS) $(INCLUDES) -Ikernels -o $@ $< $(LDLIBS)
