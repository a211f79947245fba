// Rotary positions: element i of a head and element i + size / 2 turn together, as a point in a
// plane, by an angle that grows with the position.
#include "kernels/simd/math.hpp"
#include "runtime/memory.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// y is [step][the cosines, then the sines]. Angles are in double whatever T is, since float32 has
// lost their fractions a few thousand steps in.
template <class T>
void rotary_table(const Size* position, T* y, Size steps, Size half, double base) {
    const Size first = position ? *position : 0;
    const Workspace<double> speeds(half);
    for (Size i = 0; i < half; ++i) speeds[i] = std::pow(base, -double(i) / double(half));
    parallel_for(steps, 20 * half, [&](Size begin, Size end) {
        for (Size step = begin; step < end; ++step) {
            T* const row = y + 2 * half * step;
            for_vectors<double>(half, [&](Size i, auto n) {
                const Vec<double> angles = load<double>(speeds + i, n) * double(first + step);
                const Vec<double> cosines = sinusoid<true>(angles), sines = sinusoid<false>(angles);
                for (Size lane = 0; lane < n; ++lane) {
                    row[i + lane] = T(cosines[lane]), row[half + i + lane] = T(sines[lane]);
                }
            });
        }
    });
}

// Turns the first `heads` heads of each row, and copies the rest.
template <class T>
void rotate(const T* x, const T* table, T* y, Size rows, Size steps, Size columns, Size heads,
            Size half, Size backwards) {
    const T direction = backwards ? -1 : 1;
    const Size turned = 2 * half * heads;
    parallel_for(rows, 20 + 2 * columns / width<T>, [=](Size begin, Size end) {
        for (Size row = begin; row < end; ++row) {
            const T* const angles = table + row % steps * 2 * half;
            const Size start = row * columns;
            for_vectors<T>(half, [&](Size i, auto n) INLINED {
                const Vec<T> cosine = load(angles + i, n);
                const Vec<T> sine = load(angles + half + i, n) * direction;
                for (Size at = start + i; at < start + turned; at += 2 * half) {
                    const Vec<T> a = load(x + at, n), b = load(x + at + half, n);
                    store(y + at, a * cosine - b * sine, n);
                    store(y + at + half, b * cosine + a * sine, n);
                }
            });
            copy(x + start + turned, y + start + turned, columns - turned);
        }
    });
}

}  // namespace

void define_rotary(OperationTable& table) {
    define<rotary_table<float>, rotary_table<double>>(table, "rotary_table",
                                                      "position? y steps half base");
    define<rotate<float>, rotate<double>>(table, "rotate",
                                          "x table y rows steps columns heads half backwards");
}

}  // namespace grenade::GRENADE_ISA
