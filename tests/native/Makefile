# Checks of the engine that need no Python. Run from the root: make -f tests/native/Makefile neon

OUT := build/native
FLAGS := -std=c++20 -O2 -pthread -Icpp -ffp-contract=off -fno-math-errno -Wall -Wextra -Wno-psabi -Werror
ARM := aarch64-linux-gnu-
HEADERS := $(wildcard cpp/*/*.hpp cpp/kernels/*/*.hpp tests/native/*.hpp)
RUNTIME := $(wildcard cpp/runtime/*.cpp)

# As in setup.py, except that the 512-bit kernels are made of AVX2 instructions.
AVX2 := -mavx2 -mfma -mf16c
baseline := -DGRENADE_ISA=baseline -DGRENADE_VECTOR_BYTES=16
avx2 := -DGRENADE_ISA=avx2 -DGRENADE_VECTOR_BYTES=32 $(AVX2)
avx512 := -DGRENADE_ISA=avx512 -DGRENADE_VECTOR_BYTES=64 $(AVX2)

.PHONY: pool neon avx512 clang march

pool: $(OUT)/pool
	TSAN_OPTIONS=halt_on_error=1 $<

$(OUT)/pool: tests/native/pool.cpp $(filter-out %/instruction_set.cpp,$(RUNTIME)) $(HEADERS)
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) -g -fsanitize=thread $(filter %.cpp,$^) -o $@

neon: $(OUT)/neon/kernels
	qemu-aarch64 $<
	@for kernel in matmul/panels matmul/dots matmul/skipping convolution/stage \
	        elementwise/activation training/update_rules; do \
	    $(ARM)objdump -d $(OUT)/neon/baseline/$$kernel.o | awk -v kernel=$$kernel ' \
	        /fml[as]\tv[0-9]+\.(4s|2d)/ { vector++ } /\tfm(add|sub)\t/ { scalar++ } \
	        END { printf "%s: %d vector and %d scalar multiply-adds\n", kernel, vector, scalar; \
	              exit vector <= scalar }' || exit 1; \
	done

# CXXFLAGS may allow AVX-512 even in the narrowest build. These files use every intrinsic.
march:
	$(foreach set,baseline avx2,$(CXX) $(FLAGS) $($(set)) -march=x86-64-v4 -fsyntax-only \
	    $(addprefix cpp/kernels/,matmul/skipping.cpp training/update_rules.cpp) &&) true

avx512 clang: %: $(OUT)/%/kernels
	$<

# $(call program,name,compiler,instruction sets with the narrowest first)
define program
$(OUT)/$1/kernels: $(patsubst %.cpp,$(OUT)/$1/%.o,tests/native/kernels.cpp $(RUNTIME)) \
    $(foreach set,$3,$(patsubst cpp/kernels/%.cpp,$(OUT)/$1/$(set)/%.o,$(wildcard cpp/kernels/*/*.cpp)))
	$2 -pthread $$^ -o $$@
$(OUT)/$1/%.o: %.cpp $(HEADERS)
	@mkdir -p $$(@D)
	$2 $(FLAGS) -c $$< -o $$@
$(foreach set,$3,$(eval $(call kernels,$1,$2,$(set))))
endef

define kernels
$(OUT)/$1/$3/%.o: cpp/kernels/%.cpp $(HEADERS)
	@mkdir -p $$(@D)
	$2 $(FLAGS) $($3) -c $$< -o $$@
endef

$(eval $(call program,neon,$(ARM)g++ -static -fno-schedule-insns,baseline))
$(eval $(call program,avx512,$(CXX) -DGRENADE_EMULATE_AVX512,baseline avx2 avx512))
$(eval $(call program,clang,clang++ -DGRENADE_EMULATE_AVX512,baseline avx2 avx512))
