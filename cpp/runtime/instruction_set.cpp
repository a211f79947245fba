#include "runtime/instruction_set.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "kernels/simd/build.hpp"

namespace grenade {
namespace {

#if defined(__x86_64__)
// Every flag that setup.py compiles with, and those that they imply: a virtual machine may hide
// any.
bool has_avx2() {
    unsigned eax, ebx, ecx, edx;  // older compilers' builtin does not know F16C
    const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    return has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("avx") && __builtin_cpu_supports("popcnt") &&
           __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("sse4.1") &&
           __builtin_cpu_supports("ssse3") && __builtin_cpu_supports("sse3");
}

bool has_avx512() {
#if defined(GRENADE_EMULATE_AVX512)
    return has_avx2();
#else
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
#endif
}
#endif

}  // namespace

void add_operation(OperationTable& table, const Operation& operation) {
    table.emplace(operation.name, operation);
}

const std::vector<InstructionSet>& instruction_sets() {
    // Never destroyed: a daemon thread may still be running a plan at exit.
    static const auto& supported = *[] {
        auto* sets = new std::vector<InstructionSet>;
        const auto add = [&](const char* name, Build (*load)(OperationTable&)) {
            OperationTable operations;
            const Build build = load(operations);
            sets->push_back({name, build.vector_bytes, build.bfloat16, std::move(operations)});
        };
#if defined(__x86_64__)
        if (has_avx512()) add("avx512", avx512::load_kernels);
        if (has_avx2()) add("avx2", avx2::load_kernels);
#endif
        add("baseline", baseline::load_kernels);
        return sets;
    }();
    return supported;
}

}  // namespace grenade
