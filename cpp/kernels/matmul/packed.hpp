#pragma once

#include "kernels/matmul/matmul.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {

// A right operand as panels of columns, one after another. The last is padded to whole vectors.
template <class T>
struct Packed {
    T* data;
    Size depth, columns, panel;

    // Of the panel that starts at `column`.
    Size stride(Size column) const { return std::min(panel, round_up(columns - column, width<T>)); }
    T* at(Size k, Size column) const { return data + column * depth + k * stride(column); }

    void fill_from(Matrix<std::remove_const_t<T>> b) const {
        parallel_blocks(columns, panel, depth * panel / 2, [&](Size begin, Size end) {
            for (Size column = begin; column < end; column += panel) {
                pack(b.from(0, column), depth, std::min(panel, end - column), at(0, column),
                     stride(column));
            }
        });
    }
};

// A network's room for a packed copy of one matrix, which the first call that wants it fills. The
// room is missing at a network's first call, and no result depends on it, so it counts as an input.
struct Room {
    static constexpr const char* kinds = "rri";
    const char *state, *data;
    Size exists;

    // The copy, or null while there is none that this instruction set can read. Nobody waits for
    // another's filling, so a forked child cannot hang.
    template <class T, class Fill>
    const T* copy(const Fill& fill) const {
        enum : char { empty, being_filled, filled = GRENADE_VECTOR_BYTES };
        if (!exists) return nullptr;
        char* const own = const_cast<char*>(state);
        T* const room = reinterpret_cast<T*>(const_cast<char*>(data));
        char found = __atomic_load_n(own, __ATOMIC_ACQUIRE);
        if (found != empty || !__atomic_compare_exchange_n(own, &found, being_filled, false,
                                                           __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE)) {
            return found == filled ? room : nullptr;
        }
        try {
            fill(room);
        } catch (...) {
            __atomic_store_n(own, empty, __ATOMIC_RELEASE);
            throw;
        }
        __atomic_store_n(own, filled, __ATOMIC_RELEASE);
        return room;
    }
};

}  // namespace grenade::GRENADE_ISA
