#include "runtime/instruction_set.hpp"

#include "kernels/simd/build.hpp"

namespace grenade {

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
        const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#if defined(GRENADE_EMULATE_AVX512)
        const bool has_avx512 = has_avx2;
#else
        const bool has_avx512 =
            __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
#endif
        if (has_avx512) add("avx512", avx512::load_kernels);
        if (has_avx2) add("avx2", avx2::load_kernels);
#endif
        add("baseline", baseline::load_kernels);
        return sets;
    }();
    return supported;
}

}  // namespace grenade
