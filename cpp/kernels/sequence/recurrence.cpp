// The time loop. The products with the inputs, and all the weight gradients, are single products
// over every step, made outside it. Arrays are [sample][step][gate][unit].
#include "kernels/matmul/shared_operand.hpp"
#include "kernels/sequence/cells.hpp"
#include "runtime/interrupt.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

struct Sequences {
    static constexpr const char* kinds = "iii";
    Size batch, steps, units;
};

// The part of one step that one thread computes.
struct Share {
    Size first_sample, samples, first_unit, last_unit;
};

// Calls step(t, share) for t from 0 to `steps`. Samples are independent, so threads that take whole
// samples never wait for one another. With too few samples they divide the units instead, and meet
// after every step.
template <class T, class Step>
void run_steps(const Sequences& s, Size steps, Size gates, Size panel, const Step& step) {
    const Size cycles_per_unit = gates * (s.units / 2 + 12) / width<T> + 1;
    const bool by_sample = s.batch >= 4 * thread_count() || s.units <= 64;
    const auto run = [&](Size begin, Size end) {
        // With few samples the time goes to streaming the weights.
        const Size cycles = cycles_per_unit * std::max<Size>(end - begin, 4);
        for (Size t = 0; t < steps; ++t) {
            parallel_blocks(
                s.units, panel, by_sample ? 0 : cycles * panel,
                [&](Size first, Size last) { step(t, Share{begin, end - begin, first, last}); });
            // A small cell's time goes to its formulas, and to the first writing of its tape.
            poll_interrupt((cycles + 16 * (end - begin)) * s.units + 100);
        }
    };
    parallel_shares(s.batch, by_sample ? cycles_per_unit * s.units * steps : 0, run);
}

template <int count, class T, class Count>
INLINE void load_each(Vec<T>* vectors, const T* source, Size stride, Count n) {
    unroll<count>([&](auto i) INLINED { vectors[i] = load(source + i * stride, n); });
}

template <int count, class T, class Count>
INLINE void store_each(T* target, const Vec<T>* vectors, Size stride, Count n) {
    unroll<count>([&](auto i) INLINED { store(target + i * stride, vectors[i], n); });
}

template <class T>
void recur(Name cell, const T* in, const T* weights, const T* bias, const T* first_carried,
           const T* first_memory, const Size* lengths, T* y, T* saved, T* previous, T* last_carried,
           T* last_memory, Sequences s) {
    with_cell(cell, [&]<class Cell>(Cell) {
        const Size units = s.units, size = s.batch * units,
                   back_stride = Cell::recurrent_gates * units;
        // The carried state alternates between two arrays: other threads are still reading the old.
        const Workspace<T> states(3 * size), backs(s.batch * back_stride);
        T* memory = states + 2 * size;
        copy<T>(first_carried, states, size);
        first_memory ? copy(first_memory, memory, size) : fill(memory, size);
        const SharedOperand<T> recurrent(row_major(weights, units).transposed(), units,
                                         Cell::recurrent_gates, units, s.batch, s.steps);
        run_steps<T>(
            s, s.steps, Cell::recurrent_gates, recurrent.panel_width(), [&](Size t, Share share) {
                const T* old = states + t % 2 * size;
                T* next = states + (t + 1) % 2 * size;
                recurrent.multiply({.a = row_major(old + share.first_sample * units, units),
                                    .b = {},
                                    .c = backs + share.first_sample * back_stride,
                                    .c_stride = back_stride,
                                    .rows = share.samples,
                                    .columns = back_stride,
                                    .depth = units,
                                    .start = bias},
                                   {share.first_unit, share.last_unit}, t % 2 != 0);
                for (Size b = share.first_sample; b < share.first_sample + share.samples; ++b) {
                    const Size row = b * s.steps + t;
                    const bool is_real = !lengths || t < lengths[b];
                    for_vectors<T>(share.last_unit - share.first_unit, [&](Size i, auto n) INLINED {
                        const Size unit = share.first_unit + i, at = b * units + unit;
                        CellState<Vec<T>> state{load(old + at, n), load(memory + at, n)};
                        if (previous) store(previous + row * units + unit, state.carried, n);
                        Vec<T> output{};
                        if (is_real) {
                            Vec<T> ins[Cell::gates], back[Cell::recurrent_gates],
                                kept[Cell::saved_values];
                            load_each<Cell::gates>(ins, in + row * Cell::gates * units + unit,
                                                   units, n);
                            load_each<Cell::recurrent_gates, T>(
                                back, backs + b * back_stride + unit, units, n);
                            output = Cell::forward(ins, back, state, kept);
                            if (saved) {
                                store_each<Cell::saved_values>(
                                    saved + row * Cell::saved_values * units + unit, kept, units,
                                    n);
                            }
                        }
                        store(next + at, state.carried, n);
                        store(memory + at, state.memory, n);
                        store(y + row * units + unit, output, n);
                    });
                }
            });
        if (last_carried) copy<T>(states + s.steps % 2 * size, last_carried, size);
        if (last_memory) copy(memory, last_memory, size);
    });
}

// Gives the gradients of both products at every step, and of the first state. `dback` is null for
// a cell in which the two are equal.
template <class T>
void recur_backward(Name cell, const T* dy, const T* weights, const T* saved, const T* previous,
                    const Size* lengths, const T* dlast_carried, const T* dlast_memory, T* din,
                    T* dback, T* dcarried, T* dmemory, Sequences s) {
    with_cell(cell, [&]<class Cell>(Cell) {
        const Size units = s.units, size = s.batch * units, depth = Cell::recurrent_gates * units;
        const Workspace<T> d(2 * size);
        dlast_carried ? copy<T>(dlast_carried, d, size) : fill<T>(d, size);
        dlast_memory ? copy<T>(dlast_memory, d + size, size) : fill<T>(d + size, size);
        const SharedOperand<T> recurrent(row_major(weights, units), depth, 1, units, s.batch,
                                         s.steps);
        // One more round carries the gradient from the first step to the state before it.
        run_steps<T>(
            s, s.steps + (dcarried != nullptr), Cell::recurrent_gates, recurrent.panel_width(),
            [&](Size round, Share share) {
                const Size t = s.steps - 1 - round;
                if (round > 0) {
                    const T* later =
                        (dback ? dback : din) + (share.first_sample * s.steps + t + 1) * depth;
                    T* sums = d + share.first_sample * units;
                    recurrent.multiply({.a = row_major(later, s.steps * depth),
                                        .b = {},
                                        .c = sums,
                                        .c_stride = units,
                                        .rows = share.samples,
                                        .columns = units,
                                        .depth = depth,
                                        .start = sums,
                                        .start_stride = units},
                                       {share.first_unit, share.last_unit}, t % 2 != 0);
                }
                for (Size b = share.first_sample; t >= 0 && b < share.first_sample + share.samples;
                     ++b) {
                    const Size row = b * s.steps + t;
                    const bool is_real = !lengths || t < lengths[b];
                    for_vectors<T>(share.last_unit - share.first_unit, [&](Size i, auto n) INLINED {
                        const Size unit = share.first_unit + i, at = b * units + unit;
                        Vec<T> dins[Cell::gates] = {}, dbacks[Cell::recurrent_gates] = {};
                        if (is_real) {
                            CellState<Vec<T>> state{load(d + at, n), load(d + size + at, n)};
                            Vec<T> kept[Cell::saved_values];
                            load_each<Cell::saved_values>(
                                kept, saved + row * Cell::saved_values * units + unit, units, n);
                            Cell::backward(kept, load(previous + row * units + unit, n),
                                           load(dy + row * units + unit, n), state, dins, dbacks);
                            store(d + at, state.carried, n);
                            store(d + size + at, state.memory, n);
                        }
                        store_each<Cell::gates>(din + row * Cell::gates * units + unit, dins, units,
                                                n);
                        if (dback) {
                            store_each<Cell::recurrent_gates>(dback + row * depth + unit, dbacks,
                                                              units, n);
                        }
                    });
                }
            });
        if (dcarried) copy<T>(d, dcarried, size);
        if (dmemory) copy<T>(d + size, dmemory, size);
    });
}

}  // namespace

void define_recurrence(OperationTable& table) {
    define<recur<float>, recur<double>>(
        table, "recur",
        "cell projected weights bias? first_carried first_memory? lengths? "
        "y saved? previous? last_carried? last_memory? sequences");
    define<recur_backward<float>, recur_backward<double>>(
        table, "recur_backward",
        "cell dy weights saved previous lengths? dlast_carried? dlast_memory? din dback dcarried? "
        "dmemory? sequences");
}

}  // namespace grenade::GRENADE_ISA
