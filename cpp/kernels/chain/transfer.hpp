// Moves a block between a strided array and a register, converting its elements.
#pragma once

#include "kernels/chain/functions.hpp"

namespace grenade::GRENADE_ISA::chain {

// As NumPy's astype, except that a float beyond the integers saturates, and NaN gives 0.
template <class To, class From>
INLINE To convert(From x) {
    if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
        if (x >= From(0x1p63)) return std::numeric_limits<To>::max();
        if (x < From(-0x1p63)) return std::numeric_limits<To>::min();
        if (x != x) return 0;
    }
    return To(x);
}

// Keeps every bit, which arithmetic on a subnormal or a NaN would not.
template <class T>
INLINE Vec<T> repeat(T value) {
    return bits_as<Vec<T>>(splat(bits_as<Int<T>>(value)));
}

template <class T>
INLINE void fill_constant(const Constant& constant, T* data) {
    with_type(constant.type, [&]<class From>(From value) {
        std::memcpy(&value, constant.address ? constant.address : &constant.bits, sizeof value);
        const Vec<T> vector = repeat(convert<T>(value));
        unroll<vectors_at_a_time>([&](auto i) INLINED { store(data + i * width<T>, vector); });
    });
}

// A block: `rows` places along one axis of the arrays, and the whole of each later axis.
struct Box {
    Size axis, rows;
    Size rank;
    const Size* sizes;

    Box less(Size done) const { return {axis, rows - done, rank, sizes}; }
};

// The box starts `offset` elements into the array. This may write a vector past its end in `block`.
template <class T>
void gather(const Array& array, Size offset, const Box& box, T* block);

template <class T>
void scatter(const T* block, const Array& array, Size offset, const Box& box);

}  // namespace grenade::GRENADE_ISA::chain
