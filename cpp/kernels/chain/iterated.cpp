// A loop whose whole body is one flat chain. No element depends on another, so each block of them
// goes through all the iterations on its own, and the chain is set up only once.
#include <span>

#include "kernels/chain/functions.hpp"
#include "kernels/chain/transfer.hpp"
#include "runtime/memory.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA::chain {
namespace {

// One for each constant and each array of the chain comes before its code.
struct [[gnu::may_alias]] Motion {
    Size stride;  // in elements
    Size mask;    // of the iteration: all ones, or 1 to alternate between two places
};

template <class T>
class Iterator {
  public:
    // Each register holds this many elements.
    static constexpr Size block = 4 * constant_size<T>;

    Iterator(const Code& code, const Motion* motions, Range elements)
        : code_(code), memory_(code.registers * block) {
        for (Size i = 0; i < code.registers; ++i) registers_[i] = {memory_ + i * block, -1};
        for (Size i = 0; i < code.steps; ++i) {
            functions_[i] = function_named<T>(code.step(i).function);
        }
        for (Size i = 0; i < code.constants; ++i, ++motions) {
            registers_[i].mask = 0;
            fill_constant(code.constant(i), registers_[i].data);
            const auto* address = static_cast<const T*>(code.constant(i).address);
            if (motions->stride) inputs_[input_count_++] = {const_cast<T*>(address), *motions, i};
        }
        for (Size i = 0; i < code.inputs + code.outputs; ++i, ++motions) {
            const Array& array = code.array(i);
            Port& port = i < code.inputs ? inputs_[input_count_++] : outputs_[i - code.inputs];
            port = {static_cast<T*>(array.address) + elements.begin, *motions, array.in_register};
        }
    }

    // `count` is 1 at compile time for scalars, whose loads and stores are then plain ones.
    template <class Count>
    void run(Size iterations, Count count) {
        const Size padded = round_up(count, width<T>), steps = code_.steps, outputs = code_.outputs;
        const Step* const step = &code_.step(0);
        for (Size i = 0; i < input_count_; ++i) fetch(inputs_[i], 0, count);
        find_carried();
        const Size inputs = input_count_, carried = carried_count_;
        Pacer pace;
        for (Size iteration = 0;;) {
            for (Size i = 0; i < steps; ++i) functions_[i](step[i], registers_, padded);
            for (Size i = 0; i < outputs; ++i) {
                const T* result = registers_[outputs_[i].in_register].data;
                T* const target = outputs_[i].at(iteration);
                count == 1 ? void(*target = *result) : copy(result, target, count);
            }
            if (++iteration == iterations) return;
            for (Size i = 0; i < carried; ++i) std::swap(*carried_[i].first, *carried_[i].second);
            for (Size i = 0; i < inputs; ++i) fetch(inputs_[i], iteration, count);
            pace(4 * code_.cycles);
        }
    }

  private:
    struct Port {
        T* first;
        Motion motion;
        Size in_register;

        INLINE T* at(Size iteration) const {
            return first + (iteration & motion.mask) * motion.stride;
        }
    };

    template <class Count>
    INLINE void fetch(const Port& input, Size iteration, Count count) {
        const T* source = input.at(iteration);
        const Register<T>& target = registers_[input.in_register];
        if (count == 1) return store(target.data, repeat(*source));
        if (!target.mask) return fill(target.data, constant_size<T>, *source);
        for_vectors<T>(
            count, [&](Size i, auto n) INLINED { store(target.data + i, load(source + i, n)); });
    }

    // A state need not wait for its own store. It changes places with the register that made it.
    void find_carried() {
        bool is_taken[most_registers] = {};
        std::fill_n(is_taken, code_.constants + code_.inputs, true);
        for (Size i = input_count_; i-- > 0;) {
            for (const Port& output : std::span(outputs_, code_.outputs)) {
                const Port& input = inputs_[i];
                const bool is_next = output.at(0) == input.at(1) && output.at(1) == input.at(2);
                if (!is_next || std::exchange(is_taken[output.in_register], true)) continue;
                carried_[carried_count_++] = {&registers_[input.in_register].data,
                                              &registers_[output.in_register].data};
                inputs_[i] = inputs_[--input_count_];
                break;
            }
        }
    }

    const Code& code_;
    Size input_count_ = 0, carried_count_ = 0;
    Workspace<T> memory_;
    Register<T> registers_[most_registers];
    Function<T> functions_[most_arrays + most_steps];
    Port inputs_[most_arrays], outputs_[most_arrays];
    std::pair<T**, T**> carried_[most_arrays];
};

void iterate_chain(Size iterations, Size operands, Variadic words) {
    const auto* motions = reinterpret_cast<const Motion*>(words.words);
    const Code code(reinterpret_cast<const Word*>(motions + operands));
    if (iterations <= 0 || code.sizes[0] == 0) return;
    with_type(code.type, [&]<class T>(T) {
        constexpr Size block = Iterator<T>::block;
        const Size size = code.sizes[0], cycles = std::min<Size>(iterations, 1 << 20) * code.cycles;
        parallel_shares(ceil_divide(size, block), 4 * cycles, [&](Size begin, Size end) {
            for (Size first = begin * block; first < end * block; first += block) {
                const Range own{first, std::min(first + block, size)};
                Iterator<T> iterator(code, motions, own);
                own.size() == 1 ? iterator.run(iterations, std::integral_constant<Size, 1>{})
                                : iterator.run(iterations, own.size());
                poll_interrupt(4 * cycles);
            }
        });
    });
}

}  // namespace
}  // namespace grenade::GRENADE_ISA::chain

namespace grenade::GRENADE_ISA {

void define_iterated_chain(OperationTable& table) {
    define<chain::iterate_chain>(table, "iterate_chain", "iterations operands code");
}

}  // namespace grenade::GRENADE_ISA
