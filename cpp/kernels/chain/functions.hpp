// The functions that a chain's steps name, and the loops that turn a formula into one.
#pragma once

#include "kernels/chain/code.hpp"
#include "kernels/simd/vector.hpp"

namespace grenade::GRENADE_ISA::chain {

// Short formulas run on this many vectors at a time. A constant's register holds no more.
constexpr int vectors_at_a_time = 4;
template <class T>
constexpr Size constant_size = vectors_at_a_time * width<T>;

template <class T>
struct Register {
    T* data;
    Size mask;  // of positions: all ones, or zero for a constant

    INLINE const T* at(Size position) const { return data + (position & mask); }
};

// Runs a step on the first `count` elements of its registers: a whole number of vectors.
template <class T>
using Function = void (*)(const Step& step, const Register<T>* registers, Size count);

template <class T>
Function<T> function_named(Name name);

// The part of `function_named` that only floats have.
template <class T>
Function<T> real_function(Name name);

// The part of `real_function` that is in special.cpp.
template <class T>
Function<T> special_function(Name name);

// result = formula(operands...), where the formula takes one to four vectors.
template <int at_a_time, class T, class Formula>
INLINE void apply(const Step& step, const Register<T>* registers, Size count,
                  const Formula& formula) {
    using V = Vec<T>;
    T* const result = registers[step.result].data;
    const Register<T> a = registers[step.operands[0]], b = registers[step.operands[1]],
                      c = registers[step.operands[2]], d = registers[step.operands[3]];
    const auto compute = [&](Size i, Size offset) INLINED -> V {
        const auto of = [&](Register<T> operand) INLINED { return load(operand.at(i) + offset); };
        if constexpr (std::is_invocable_v<Formula, V>) {
            return formula(of(a));
        } else if constexpr (std::is_invocable_v<Formula, V, V>) {
            return formula(of(a), of(b));
        } else if constexpr (std::is_invocable_v<Formula, V, V, V>) {
            return formula(of(a), of(b), of(c));
        } else {
            return formula(of(a), of(b), of(c), of(d));
        }
    };
    Size i = 0;
    if constexpr (at_a_time > 1) {
        for (; i + at_a_time * width<T> <= count; i += at_a_time * width<T>) {
            V values[at_a_time];
            unroll<at_a_time>([&](auto j) INLINED { values[j] = compute(i, j * width<T>); });
            unroll<at_a_time>([&](auto j) INLINED { store(result + i + j * width<T>, values[j]); });
        }
    }
    for (; i < count; i += width<T>) store(result + i, compute(i, 0));
}

template <class T, int at_a_time, class Formula>
[[gnu::flatten]] void run_formula(const Step& step, const Register<T>* registers, Size count) {
    apply<at_a_time>(step, registers, count, Formula{});
}

template <class T, class Formula>
Function<T> short_formula(Formula) {
    return run_formula<T, vectors_at_a_time, Formula>;
}

template <class T, class Formula>
Function<T> long_formula(Formula) {
    return run_formula<T, 1, Formula>;
}

// For a formula of one or two scalars.
template <class T, class Formula>
Function<T> by_lane(Formula) {
    return [](const Step& step, const Register<T>* registers, Size count) {
        T* const result = registers[step.result].data;
        const Register<T> a = registers[step.operands[0]], b = registers[step.operands[1]];
        for (Size i = 0; i < count; ++i) {
            if constexpr (std::is_invocable_v<Formula, T>) {
                result[i] = T(Formula{}(*a.at(i)));
            } else {
                result[i] = T(Formula{}(*a.at(i), *b.at(i)));
            }
        }
    };
}

}  // namespace grenade::GRENADE_ISA::chain
