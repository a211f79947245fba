// The code of a chain: element-wise steps over arrays of one shape, as grenade/_plan/chains.py
// writes them. Steps work on registers, which each hold one block of elements.
#pragma once

#include "kernels/elementwise/activation.hpp"
#include "runtime/operation.hpp"

namespace grenade::GRENADE_ISA::chain {

constexpr Size most_axes = 16, most_arrays = 64, most_steps = 128;
constexpr Size most_registers = 2 * most_arrays + most_steps;

// These structs are laid over the instruction's words, in the order in which they appear here. The
// sizes of the axes follow the header, and each array's strides follow it.
struct [[gnu::may_alias]] Header {
    Name type;    // of the arithmetic
    Size cycles;  // for each vector
    Size rank, registers, constants, inputs, outputs, steps;
};

// One number for the whole chain. Constants take the first registers, in order.
struct [[gnu::may_alias]] Constant {
    Name type;
    const void* address;  // null if the number is in `bits`
    Word bits;
};

// The inputs, then the outputs.
struct [[gnu::may_alias]] Array {
    Name type;
    void* address;
    Size in_register;

    const Size* strides() const { return reinterpret_cast<const Size*>(this + 1); }
};

struct [[gnu::may_alias]] Step {
    Name function;
    Size result, operands[4];
    Activation settings;  // other functions use only the numbers
};

class Code : public Header {
  public:
    explicit Code(const Word* words) : Header(*reinterpret_cast<const Header*>(words)) {
        sizes = reinterpret_cast<const Size*>(words + sizeof(Header) / sizeof(Word));
        constants_ = reinterpret_cast<const Constant*>(sizes + rank);
        arrays_ = reinterpret_cast<const char*>(constants_ + constants);
    }

    const Constant& constant(Size i) const { return constants_[i]; }
    const Array& array(Size i) const { return *reinterpret_cast<const Array*>(after_arrays(i)); }
    const Step& step(Size i) const {
        return reinterpret_cast<const Step*>(after_arrays(inputs + outputs))[i];
    }

    const Size* sizes;

  private:
    const char* after_arrays(Size count) const {
        return arrays_ + count * (sizeof(Array) + rank * sizeof(Size));
    }

    const Constant* constants_;
    const char* arrays_;
};

// Calls body(T{}) with the element type of that name.
template <class Body>
[[gnu::always_inline]] inline void with_type(Name type, const Body& body) {
    switch (type) {
        case "float32"_name:
            return body(float{});
        case "float64"_name:
            return body(double{});
        case "int64"_name:
            return body(Size{});
        default:
            fail_unknown("element type");
    }
}

}  // namespace grenade::GRENADE_ISA::chain
