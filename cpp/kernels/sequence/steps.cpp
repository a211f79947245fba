// Moving the steps of padded sequences, [sample][step][size]. Padding is selected away, never
// multiplied by zero. Without `lengths`, every step is real.
#include "kernels/simd/vector.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// y[step] = x[source(step, length)], or zeros where that is negative.
template <class T, class Source>
void select_steps(const T* x, const Size* lengths, T* y, Size batch, Size steps, Size out_steps,
                  Size size, const Source& source) {
    parallel_for(batch, out_steps * (8 + 2 * size / width<T>), [&](Size begin, Size end) {
        Pacer pace;
        for (Size sample = begin; sample < end; ++sample) {
            for (Size step = 0; step < out_steps; ++step) {
                const Size from = source(step, lengths ? lengths[sample] : Size{-1});
                T* target = y + (sample * out_steps + step) * size;
                from < 0 ? fill(target, size)
                         : copy(x + (sample * steps + from) * size, target, size);
                pace(8 + size);
            }
        }
    });
}

Size or_all(Size length, Size steps) { return length < 0 ? steps : length; }

template <class T>
void mask_steps(const T* x, const Size* lengths, T* y, Size batch, Size steps, Size size) {
    select_steps(x, lengths, y, batch, steps, steps, size,
                 [](Size step, Size length) { return step < length ? step : -1; });
}

template <class T>
void reverse_steps(const T* x, const Size* lengths, T* y, Size batch, Size steps, Size size) {
    select_steps(x, lengths, y, batch, steps, steps, size,
                 [=](Size step, Size length) { return or_all(length, steps) - 1 - step; });
}

// The last `count` real steps. x begins with `lead` steps that the lengths do not include.
template <class T>
void last_steps(const T* x, const Size* lengths, T* y, Size batch, Size steps, Size size,
                Size count, Size lead) {
    select_steps(x, lengths, y, batch, lead + steps, count, size, [=](Size step, Size length) {
        return lead + or_all(length, steps) - count + step;
    });
}

template <class T>
void last_step_backward(const T* dy, const Size* lengths, T* dx, Size batch, Size steps,
                        Size size) {
    select_steps(dy, lengths, dx, batch, 1, steps, size, [=](Size step, Size length) {
        return step == or_all(length, steps) - 1 ? 0 : -1;
    });
}

// In an iteration of a loop: where a sample's step is padding, its row becomes `instead`, or zeros.
// `y` is `x` itself.
template <class T>
void hold_rows(const float* is_real, const T*, const T* instead, T* y, Size rows, Size size) {
    for (Size row = 0; row < rows; ++row, y += size) {
        if (is_real[row] == 0) instead ? copy(instead + row * size, y, size) : fill(y, size);
    }
}

// The lengths after a slice or a join, or after a window has slid along each sequence. A window
// finds nothing in an empty one, however it is padded.
void slide_lengths(const Size* lengths, Size* result, Size batch, Size offset, Size stride,
                   Size is_window) {
    for (Size i = 0; i < batch; ++i) {
        const bool stays_empty = is_window && lengths[i] == 0;
        result[i] = stays_empty ? 0 : std::max<Size>(lengths[i] + offset, 0) / stride;
    }
}

// An empty sequence goes with any other.
void require_same_lengths(const Size* first, const Size* second, Size batch) {
    for (Size i = 0; i < batch; ++i) {
        if (first[i] == second[i] || first[i] == 0) continue;
        fail(Failure::Cause::bad_value,
             "a short sequence leaves arrays of %lld and %lld steps, which do not fit together;"
             " join before slicing, as in np.concatenate([start, x])[:-2]",
             static_cast<long long>(first[i]), static_cast<long long>(second[i]));
    }
}

void require_steps(Size size) {
    if (size >= 0) return;
    fail(Failure::Cause::bad_value, "the input is too short: an axis would have size %lld",
         static_cast<long long>(size));
}

// `per_step` weights for each step: zero on padding, and elsewhere 1 or the caller's, of which each
// sample has `given`.
template <class T>
void weigh_steps(const T* weights, const Size* lengths, T* result, Size batch, Size steps,
                 Size per_step, Size given) {
    const Size count = steps * per_step;
    for (Size sample = 0; sample < batch; ++sample, result += count) {
        const Size real = lengths[sample] * per_step;
        if (weights && given == count) {
            copy(weights + sample * count, result, real);
        } else {
            fill(result, real, weights ? weights[sample] : T(1));
        }
        fill(result + real, count - real);
    }
}

}  // namespace

void define_sequence(OperationTable& table) {
    define<mask_steps<float>, mask_steps<double>>(table, "mask_steps",
                                                  "x lengths y batch steps size");
    define<reverse_steps<float>, reverse_steps<double>>(table, "reverse_steps",
                                                        "x lengths? y batch steps size");
    define<last_steps<float>, last_steps<double>>(table, "last_steps",
                                                  "x lengths? y batch steps size count lead");
    define<last_step_backward<float>, last_step_backward<double>>(
        table, "last_step_backward", "dy lengths? dx batch steps size");
    define<hold_rows<float>, hold_rows<double>>(table, "hold_rows",
                                                "is_real x instead? y rows size");
    define<slide_lengths>(table, "slide_lengths", "lengths result batch offset stride is_window");
    define<require_same_lengths>(table, "require_same_lengths", "first second batch");
    define<require_steps>(table, "require_steps", "size");
    define<weigh_steps<float>, weigh_steps<double>>(
        table, "weigh_steps", "weights? lengths result batch steps per_step given");
}

}  // namespace grenade::GRENADE_ISA
