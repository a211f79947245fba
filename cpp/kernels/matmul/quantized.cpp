// Products by weights in int8, and rows of such tables. Each row of the input is rounded to int8
// over its own range, so its result does not depend on the other rows.
#include "kernels/matmul/inference.hpp"
#include "kernels/simd/int8.hpp"
#include "kernels/simd/tile.hpp"
#include "runtime/operation.hpp"

namespace grenade::GRENADE_ISA {
namespace {

constexpr Size lanes = width<float>;
constexpr Size group_size = 16;

// Sixteen outputs of a matrix, as grenade/_base/quantization.py lays them out for every processor.
// Their values follow, as [depth / 4][output][4].
struct Group {
    float scales[group_size];
    std::uint32_t sums[group_size];  // of each output's values

    const std::uint32_t* quads() const { return reinterpret_cast<const std::uint32_t*>(this + 1); }
};

struct Int8Matrix {
    static constexpr const char* kinds = "rii";
    const char* data;
    Size outputs, depth;

    Size quads() const { return ceil_divide(depth, 4); }
    Size group_bytes() const { return sizeof(Group) + 4 * group_size * quads(); }
    const Group& group_of(Size output) const {
        return *reinterpret_cast<const Group*>(data + output / group_size * group_bytes());
    }

    void read_row(Size output, float* row) const {
        const Group& group = group_of(output);
        const float scale = group.scales[output % group_size];
        const auto* values =
            reinterpret_cast<const std::int8_t*>(group.quads() + output % group_size);
        for_vectors<float>(depth, [=](Size k, auto n) INLINED {
            std::int8_t own[lanes] = {};
            for (Size i = 0; i < n; i += 4) std::memcpy(own + i, values + (k + i) * group_size, 4);
            Vec<std::int32_t> wide;
            unroll<lanes>([&](auto i) INLINED { wide[int(i)] = own[i]; });
            store(row + k, scale * __builtin_convertvector(wide, Vec<float>), n);
        });
    }
};

// A row of the input is about scale × (values - zero).
struct RoundedRow {
    Size number;
    float scale;
    std::uint32_t zero;
};

// The range takes in 0, which stays exact. A row that is not finite gets a scale of NaN.
RoundedRow round_row(const float* a, Size row, Size depth, int offset, std::uint8_t* values) {
    const float* x = a + row * depth;
    Vec<float> high{}, low{}, flaws{};
    for_vectors<float>(depth, [&](Size k, auto n) INLINED {
        const Vec<float> own = load(x + k, n);
        high = at_least(high, own), low = at_most(low, own), flaws += own - own;
    });
    const float above = largest_lane(high), below = largest_lane(-low);
    const float scale = std::max(above / 254 + below / 254, std::numeric_limits<float>::min());
    const bool is_finite = sum_lanes(flaws) == 0;
    const float inverse = 1 / scale, zero = is_finite ? std::rint(below * inverse) - 127 : 0;
    // In a sum with this, a small whole number lands in the lowest bits.
    const Vec<float> shift = splat(0x1.8p23f + float(offset) + zero);
    for_vectors<float>(depth, [=](Size k, auto n) INLINED {
        const Vec<float> steps = clamp(load(x + k, n) * inverse, -127 - zero, 127 - zero);
        store_lowest_bytes(values + k, bits_as<Quads>(steps + shift));
    });
    return {row, is_finite ? scale : std::numeric_limits<float>::quiet_NaN(),
            std::uint32_t(int(zero) + offset)};
}

// A band's rows, side by side.
struct RoundedRows {
    const RoundedRow* rows;
    const std::uint32_t* quads;
    Size pitch;  // in quads

    RoundedRows from(Size row) const { return {rows + row, quads + row * pitch, pitch}; }
};

template <class Method, int rows, int groups>
[[gnu::noinline]] void multiply_tile(const MatMul<float>& p, const RoundedRows& a,
                                     const Int8Matrix& b, Size column, Lookahead& lookahead) {
    constexpr int per_group = group_size / lanes, vectors = groups * per_group;
    const Size group_pitch = b.group_bytes() / 4;
    const std::uint32_t *inputs = a.quads, *weights = b.group_of(column).quads();
    Lookahead ahead = lookahead;
    Tile<std::uint32_t, rows, vectors> tile;
    tile.clear();
    for (Size k = b.quads(); k > 0; --k, ++inputs, weights += group_size) {
        ahead.step();
        Quads held[vectors];
        unroll<vectors>([&](auto v) INLINED {
            held[v] = load(weights + v / per_group * group_pitch + v % per_group * lanes);
        });
        tile.each([&](Quads& sum, int r, int v)
                      INLINED { sum = Method::add(sum, splat(inputs[r * a.pitch]), held[v]); });
    }
    lookahead = ahead;
    std::uint32_t sums[rows][vectors * lanes];
    tile.each([&](Quads& sum, int r, int v) INLINED { store(sums[r] + v * lanes, sum); });
    for_vectors<float>(std::min(vectors * lanes, p.columns - column), [&](Size i, auto n) INLINED {
        const Group& group = b.group_of(column + i);
        const Vec<float> scales = load(group.scales + i % group_size);
        const Quads totals = load(group.sums + i % group_size);
        const Vec<float> bias = p.start ? load(p.start + column + i, n) : Vec<float>{};
        for (int r = 0; r < rows; ++r) {
            const RoundedRow& row = a.rows[r];
            const auto sum = bits_as<Vec<std::int32_t>>(load(sums[r] + i) - row.zero * totals);
            const Vec<float> y = __builtin_convertvector(sum, Vec<float>) * (scales * row.scale);
            store(p.c + row.number * p.c_stride + column + i, y + bias, n);
        }
    });
}

template <class Method>
void multiply_rounded(const MatMul<float>& p, const Int8Matrix& b, const RealRows& real,
                      const Epilogue<float>& epilogue) {
    constexpr Size groups = std::max<Size>(tuning.product_vectors * lanes / group_size, 1);
    constexpr Size panel = groups * group_size, vectors = panel / lanes;
    constexpr int most_rows = (tuning.registers - vectors - Method::spare_registers) / vectors;
    const Size cycles_per_row = (b.quads() + 16) * ceil_divide(p.columns, lanes) / 2;
    multiply_real_rows(p, epilogue, real, panel, cycles_per_row, [&](Band band, Range columns) {
        const Size pitch = round_up(b.quads(), cache_line / 4);
        const Workspace<std::uint32_t> quads(std::min(band_rows, p.rows) * pitch);
        RoundedRow rows[band_rows];
        Size count = 0;
        for (const Range run : band) {
            for (Size row = run.begin; row < run.end; ++row, ++count) {
                auto* values = reinterpret_cast<std::uint8_t*>(quads + count * pitch);
                rows[count] = round_row(p.a.data, row, p.depth, Method::offset, values);
            }
        }
        const RoundedRows a{rows, quads, pitch};
        for (Size column = columns.begin; column < columns.end; column += panel) {
            const Size next = column + panel < columns.end ? column + panel : column;
            Lookahead lookahead(&b.group_of(next), 4 * panel, count);
            with_constant<groups>(ceil_divide(columns.end - column, group_size), [&](auto own) {
                for_even_pieces<most_rows>(count, [&](Size row, auto size) {
                    multiply_tile<Method, size, decltype(own)::value>(p, a.from(row), b, column,
                                                                      lookahead);
                });
            });
            poll_interrupt(count * b.quads() * vectors);
        }
    });
}

// `widens` is for tests, which must reach the method of older processors too.
void matmul_int8(const float* a, Int8Matrix b, const float* bias, float* c, Size rows,
                 const Size* lengths, Size sample_rows, Size step_rows, Size widens,
                 Activation activation, const float* addend, const float* saved, float* activated) {
    const MatMul<float> p{.a = row_major(a, b.depth),
                          .b = {},
                          .c = c,
                          .c_stride = b.outputs,
                          .rows = rows,
                          .columns = b.outputs,
                          .depth = b.depth,
                          .start = bias,
                          .activation = activation};
    const RealRows real{lengths, rows, sample_rows, step_rows};
    const Epilogue<float> epilogue{addend, saved, activated};
    if (widens || !Dotting::is_available()) return multiply_rounded<Widening>(p, b, real, epilogue);
    multiply_rounded<Dotting>(p, b, real, epilogue);
}

// An index of -1 gives zeros. With no indices, it gives every row.
void look_up_int8(Int8Matrix table, const Size* indices, float* y, Size entries) {
    parallel_for(entries, 30 + 2 * table.depth, [&](Size begin, Size end) {
        for (Size i = begin; i < end; ++i) {
            const Size index = indices ? indices[i] : i;
            float* row = y + i * table.depth;
            index < 0 ? fill(row, table.depth) : table.read_row(index, row);
        }
    });
}

}  // namespace

void define_quantized(OperationTable& table) {
    define<matmul_int8>(table, "matmul_int8",
                        "a matrix bias? c rows lengths? sample_rows step_rows widens activation "
                        "addend? saved? activated?");
    define<look_up_int8>(table, "look_up_int8", "matrix indices? y entries");
}

}  // namespace grenade::GRENADE_ISA
