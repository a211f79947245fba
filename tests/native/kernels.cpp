// The main kernels against plain loops, for builds that Python cannot load: those for another
// processor, run under an emulator. It checks every instruction set that the build has.
#include <algorithm>
#include <numbers>

#include "operations.hpp"
#include "runtime/float_mode.hpp"
#include "runtime/pool.hpp"

namespace {

using namespace grenade;
using Exact = std::vector<double>;

template <class T>
void check_product(Operations<T>& engine, Size rows, Size columns, Size depth,
                   bool sparse = false) {
    auto a = engine.random(rows * depth);
    const auto b = engine.random(depth * columns), bias = engine.random(columns);
    if (sparse) std::replace_if(a.begin(), a.end(), [](T value) { return value < T(0.5); }, T(0));
    for (const Size form : {0, 1, 2, 3}) {
        const Size transpose_a = form / 2, transpose_b = form % 2;
        Exact wanted(rows * columns);
        for (Size at = 0; at < rows * columns; ++at) {
            const Size i = at / columns, j = at % columns;
            double sum = bias[j];
            for (Size k = 0; k < depth; ++k) {
                sum += double(a[transpose_a ? k * rows + i : i * depth + k]) *
                       b[transpose_b ? j * depth + k : k * columns + j];
            }
            wanted[at] = std::max(sum, 0.0);
        }
        std::vector<T> c(rows * columns);
        engine.run("matmul", a.data(), b.data(), bias.data(), c.data(), rows, columns, depth,
                   transpose_a, transpose_b, Size{0}, "relu"_name, 0.0, 0.0, Size{0}, Size{0},
                   Size{0});
        engine.expect("matmul", c, wanted);
    }
}

// Whole numbers up to 127 round to themselves, if a row spans 254, so the sums are exact.
void check_int8(Operations<float>& engine, Size rows, Size depth) {
    struct Group {
        float scales[16];
        std::int32_t sums[16];
        std::int8_t values[64][16][4];
    } group{};
    auto a = engine.random(rows * depth, 127), b = engine.random(16 * depth, 127);
    for (auto* values : {&a, &b}) {
        for (float& value : *values)
            value = std::abs(value) > 90 ? std::copysign(127, value) : std::rint(value);
    }
    Exact wanted(rows * 16);
    for (Size row = 0; row < rows; ++row) a[row * depth] = 127, a[row * depth + 1] = -127;
    for (Size j = 0; j < 16; ++j) {
        group.scales[j] = 1;
        for (Size k = 0; k < depth; ++k) {
            group.sums[j] += group.values[k / 4][j][k % 4] = std::int8_t(b[j * depth + k]);
            for (Size i = 0; i < rows; ++i)
                wanted[i * 16 + j] += a[i * depth + k] * b[j * depth + k];
        }
    }
    for (const Size widens : {0, 1}) {
        std::vector<float> c(rows * 16);
        engine.run("matmul_int8", a.data(), &group, Size{16}, depth, nullptr, c.data(), rows,
                   nullptr, Size{1}, Size{1}, widens, "none"_name, 0.0, 0.0, nullptr, nullptr,
                   nullptr);
        engine.expect("matmul_int8", c, wanted);
    }
}

struct Geometry {
    Size channels, filters, side, taps, stride, dilation, padding;
};

// With several lanes, that many samples are interleaved: the sample is the innermost axis.
template <class T>
void check_convolution(Operations<T>& engine, const Geometry& geometry, Size lanes) {
    const auto [channels, filters, side, taps, stride, dilation, padding] = geometry;
    const Size batch = 2 * lanes;
    const Size out = (side + 2 * padding - (taps - 1) * dilation - 1) / stride + 1;
    const Size x_size = channels * side * side, y_size = filters * out * out;
    const Size depth = channels * taps * taps;
    const auto x = engine.random(batch * x_size), dy = engine.random(batch * y_size);
    const auto weights = engine.random(filters * depth);
    const auto place = [&](Size sample, Size size, Size element) {
        return (sample / lanes * size + element) * lanes + sample % lanes;
    };

    Exact y(dy.size()), dx(x.size()), dw(weights.size());
    for (Size output = 0; output < y_size; ++output) {
        for (Size tap = 0; tap < depth; ++tap) {
            const Size row = output / out % out * stride + tap / taps % taps * dilation - padding;
            const Size column = output % out * stride + tap % taps * dilation - padding;
            if (std::min(row, column) < 0 || std::max(row, column) >= side) continue;
            const Size input = (tap / (taps * taps) * side + row) * side + column;
            const Size w = output / (out * out) * depth + tap;
            for (Size sample = 0; sample < batch; ++sample) {
                const Size i = place(sample, x_size, input), o = place(sample, y_size, output);
                y[o] += double(x[i]) * weights[w];
                dx[i] += double(dy[o]) * weights[w];
                dw[w] += double(dy[o]) * x[i];
            }
        }
    }

    const std::array<Size, 3> sizes{channels, filters, 1};
    const std::array<Size, 6> axis{side, out, taps, stride, dilation, padding};
    std::vector<T> found(std::max({y.size(), dx.size(), dw.size()}));
    engine.run("convolve", x.data(), weights.data(), nullptr, found.data(), batch, lanes, sizes,
               axis, axis, "none"_name, 0.0, 0.0);
    engine.expect("convolve", found, y);
    engine.run("convolve_transposed", dy.data(), weights.data(), nullptr, found.data(), batch,
               lanes, sizes, axis, axis, "none"_name, 0.0, 0.0);
    engine.expect("convolve_transposed", found, dx);
    engine.run("correlate", x.data(), dy.data(), found.data(), batch, lanes, sizes, axis, axis);
    engine.expect("correlate", found, dw);
}

template <class T>
void check_activations(Operations<T>& engine) {
    const std::pair<const char*, double (*)(double)> formulas[] = {
        {"relu", [](double x) { return std::max(x, 0.0); }},
        {"tanh", [](double x) { return std::tanh(x); }},
        {"sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
        {"elu", [](double x) { return x > 0 ? x : std::expm1(x); }},
        {"gelu", [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }},
        {"softplus", [](double x) { return std::log1p(std::exp(x)); }},
        {"sine", [](double x) { return std::sin(x); }},
    };
    const Size count = 1003;
    const auto x = engine.random(count, 10);
    for (const auto& [name, formula] : formulas) {
        Exact wanted(count);
        std::transform(x.begin(), x.end(), wanted.begin(), formula);
        std::vector<T> y(count);
        engine.run("activate", x.data(), y.data(), Size{1}, Size{1}, count, name_of(name), 1.0,
                   20.0);
        engine.expect(name, y, wanted);
    }
}

template <class T>
void check_descent(Operations<T>& engine, Size count) {
    const double rate = 0.1, momentum = 0.9, decay = 0.01, settings[] = {rate, momentum, decay};
    const auto gradient = engine.random(count);
    auto w = engine.random(count), m = engine.random(count);
    Exact new_w(count), new_m(count);
    for (Size i = 0; i < count; ++i) {
        new_m[i] = momentum * m[i] - rate * gradient[i];
        new_w[i] = w[i] + new_m[i] - rate * decay * w[i];
    }
    engine.run("update", "descend"_name, settings, nullptr, nullptr, gradient.data(), w.data(),
               m.data(), nullptr, nullptr, w.data(), m.data(), nullptr, nullptr, nullptr, nullptr,
               0.0, count);
    engine.expect("updated weights", w, new_w);
    engine.expect("updated momentum", m, new_m);
}

template <class T>
void check(const InstructionSet& set) {
    Operations<T> engine(set);
    for (const Size rows : {1, 7, 50}) {
        for (const Size columns : {1, 10, 67}) {
            for (const Size depth : {3, 300}) check_product(engine, rows, columns, depth);
        }
    }
    check_product(engine, 70, 301, 150, true);
    for (const Geometry& geometry : {Geometry{1, 10, 12, 5, 1, 1, 0}, Geometry{5, 7, 9, 3, 2, 1, 1},
                                     Geometry{3, 4, 8, 3, 1, 2, 2}}) {
        for (const Size lanes : {Size{1}, engine.lanes()}) {
            check_convolution(engine, geometry, lanes);
        }
    }
    if constexpr (sizeof(T) == 4) {
        for (const Size rows : {1, 19}) check_int8(engine, rows, 249 + rows % 8);
    }
    check_activations(engine);
    for (const Size count : {1, 37, 50'001}) check_descent(engine, count);
    std::printf("%s, float%zu: %d comparisons passed\n", set.name.c_str(), 8 * sizeof(T),
                engine.comparisons);
}

}  // namespace

int main() {
    const FloatMode mode;
    set_thread_count(2);
    for (const InstructionSet& set : instruction_sets()) {
        check<float>(set);
        check<double>(set);
    }
}
