#include "kernels/normalization/softmax.hpp"

#include "runtime/operation.hpp"

namespace grenade::GRENADE_ISA {
namespace {

template <class T>
void softmax(const T* x, T* y, Size rows, Size columns) {
    parallel_rows(rows, columns, 60 + 12 * columns / width<T>,
                  [=](Size begin, Size end, auto columns) {
                      for (Size at = begin * columns; at < end * columns; at += columns) {
                          const T sum = exponentiate(x + at, y + at, columns).sum;
                          for_vectors<T>(columns, [&](Size i, auto n) {
                              store(y + at + i, load(y + at + i, n) / sum, n);
                          });
                      }
                  });
}

// dx = y (dy - ⟨y, dy⟩)
template <class T>
void softmax_backward(const T* y, const T* dy, T* dx, Size rows, Size columns) {
    parallel_rows(
        rows, columns, 30 + 4 * columns / width<T>, [=](Size begin, Size end, auto columns) {
            for (Size at = begin * columns; at < end * columns; at += columns) {
                const T expected = sum_over<T>(columns, [&](Size i, auto n) {
                    return load(y + at + i, n) * load(dy + at + i, n);
                });
                for_vectors<T>(columns, [&](Size i, auto n) {
                    store(dx + at + i, load(y + at + i, n) * (load(dy + at + i, n) - expected), n);
                });
            }
        });
}

}  // namespace

void define_softmax(OperationTable& table) {
    define<softmax<float>, softmax<double>>(table, "softmax", "x y rows columns");
    define<softmax_backward<float>, softmax_backward<double>>(table, "softmax_backward",
                                                              "y dy dx rows columns");
}

}  // namespace grenade::GRENADE_ISA
