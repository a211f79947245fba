// Operations that move or add elements and compute nothing else.
//
// Many kernels take `batch` and `lanes`. With lanes = 1 the samples lie one after another.
// Otherwise they are interleaved in blocks of `lanes`, as [block][element][lane], so that one
// vector holds the same element of several samples. The last block is completed with samples of
// zeros.
#include "kernels/simd/shuffle.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {

template <class T>
void transpose(const T* source, Size source_stride, T* target, Size target_stride, Size rows,
               Size columns, Size padded_rows) {
    constexpr int side = width<T>, half = side / 2;
    if (std::min(rows, columns) <= 2) {  // a square would be nearly empty
        for (Size j = 0; padded_rows > rows && j < columns; ++j) {
            fill(target + j * target_stride, padded_rows);
        }
        const auto copy_line = [](const T* from, Size from_step, T* to, Size to_step, Size count) {
#pragma GCC unroll 4
            for (; count > 0; --count, from += from_step, to += to_step) *to = *from;
        };
        for (Size j = 0; rows > columns && j < columns; ++j) {
            copy_line(source + j, source_stride, target + j * target_stride, 1, rows);
        }
        for (Size i = 0; rows <= columns && i < rows; ++i) {
            copy_line(source + i * source_stride, 1, target + i, target_stride, columns);
        }
        return;
    }
    const auto square = [&](Size i, Size j, auto height, auto length, auto written) INLINED {
        Vec<T> vectors[side];
        unroll<side>([&](auto r) INLINED {
            vectors[r] = r < height ? load(source + (i + r) * source_stride + j, length) : Vec<T>{};
        });
        transpose_square(vectors);
        unroll<side>([&](auto c) INLINED {
            if (c < length) store(target + (j + c) * target_stride + i, vectors[c], written);
        });
    };
    // Up to half a vector of columns, from a whole vector of rows.
    const auto tall = [&](Size i, Size j, auto length) INLINED {
        Vec<T> vectors[half];
        const T* row = source + i * source_stride + j;
        unroll<half>([&](auto r) INLINED {
            vectors[r] = load_halves(row, row + half * source_stride, length);
            row += source_stride;
        });
        if constexpr (half > 1) transpose_square<Vec<T>, half / 2, half>(vectors);
        unroll<half>([&](auto c) INLINED {
            if (c < length) store(target + (j + c) * target_stride + i, vectors[c]);
        });
    };
    // Up to half a vector of rows, and a whole vector of columns.
    const auto wide = [&](Size i, Size j, Size height, Size written) INLINED {
        Vec<T> vectors[half];
        unroll<half>([&](auto r) INLINED {
            vectors[r] = r < height ? load(source + (i + r) * source_stride + j) : Vec<T>{};
        });
        if constexpr (half > 1) transpose_square<Vec<T>, half / 2, half>(vectors);
        T* line = target + j * target_stride + i;
        unroll<half>([&](auto c) INLINED {
            store(line, interleave<half, false>(vectors[c], Vec<T>{}), written);
            store(line + half * target_stride, interleave<half, true>(vectors[c], Vec<T>{}),
                  written);
            line += target_stride;
        });
    };
    // In strips, so that the lines of the target are finished before they leave the cache.
    constexpr Size strip = 256;
    Pacer pace;
    for (Size first = 0; first < columns; first += strip) {
        const Size last = std::min(first + strip, columns);
        for (Size i = 0; i < padded_rows; i += side) {
            const Size height = rows - i, written = std::min<Size>(side, padded_rows - i);
            Size j = first;
            if (height >= side && vector_bytes > 16) {
                for (; j + half <= last; j += half)
                    tall(i, j, std::integral_constant<Size, half>{});
                if (j < last) tall(i, j, last - j), j = last;
            }
            for (; height >= side && j + side <= last; j += side) {
                square(i, j, Whole<T>{}, Whole<T>{}, Whole<T>{});
            }
            for (; height <= half && j + side <= last; j += side) wide(i, j, height, written);
            for (; j < last; j += side)
                square(i, j, height, std::min<Size>(side, last - j), written);
            pace((last - first) * side);
        }
    }
}

template void transpose(const float*, Size, float*, Size, Size, Size, Size);
template void transpose(const double*, Size, double*, Size, Size, Size, Size);

namespace {

constexpr Size block = 256;
template <class T>
constexpr Size cycles_per_block = 2 * block / width<T>;

template <class T>
void copy_all(const T* x, T* y, Size count) {
    parallel_blocks(count, block, cycles_per_block<T>,
                    [&](Size begin, Size end) { copy(x + begin, y + begin, end - begin); });
}

template <class T>
void zero(T* y, Size count) {
    parallel_blocks(count, block, cycles_per_block<T>,
                    [&](Size begin, Size end) { fill(y + begin, end - begin); });
}

template <class T>
void add(const T* a, const T* b, T* y, Size batch, Size lanes, Size size) {
    const Size count = round_up(batch, lanes) * size;
    parallel_blocks(count, block, cycles_per_block<T>, [=](Size begin, Size end) {
        for_vectors<T>(end - begin, [=](Size i, auto n) {
            store(y + begin + i, load(a + begin + i, n) + load(b + begin + i, n), n);
        });
    });
}

// Swaps the two axes of each sample.
template <class T>
void transpose_each(const T* x, T* y, Size batch, Size rows, Size columns) {
    const Size bands = ceil_divide(rows, 64);
    parallel_for(batch * bands, std::min<Size>(rows, 64) * columns / 2, [&](Size begin, Size end) {
        for (Size task = begin; task < end; ++task) {
            const Size sample = task / bands * rows * columns, row = task % bands * 64;
            const Size count = std::min<Size>(64, rows - row);
            transpose(x + sample + row * columns, columns, y + sample + row, rows, count, columns,
                      count);
        }
    });
}

template <class T>
void to_lanes(const T* x, T* y, Size batch, Size size) {
    constexpr Size lanes = width<T>;
    parallel_blocks(batch, lanes, 4 * size, [&](Size begin, Size end) {
        for (Size first = begin; first < end; first += lanes) {
            transpose(x + first * size, size, y + first * size, lanes,
                      std::min(lanes, batch - first), size, lanes);
        }
    });
}

template <class T>
void from_lanes(const T* x, T* y, Size batch, Size size) {
    constexpr Size lanes = width<T>;
    parallel_blocks(batch, lanes, 4 * size, [&](Size begin, Size end) {
        for (Size first = begin; first < end; first += lanes) {
            transpose(x + first * size, lanes, y + first * size, size, size,
                      std::min(lanes, batch - first), size);
        }
    });
}

// y[row + top][column + left] = x[row][column] in each plane, wherever both exist. The rest of y is
// zeroed, unless `keep` is set. This is padding, cropping, slicing and joining alike.
template <class T>
void reframe(const T* x, T* y, Size batch, Size lanes, Size planes, Size rows, Size columns,
             Size out_rows, Size out_columns, Size top, Size left, Size keep) {
    columns *= lanes, out_columns *= lanes, left *= lanes;
    const Size first = std::clamp<Size>(left, 0, out_columns);
    const Size last = std::clamp<Size>(left + columns, first, out_columns);
    const Size lines = ceil_divide(batch, lanes) * planes * out_rows;
    parallel_for(lines, 8 + 2 * out_columns / width<T>, [&](Size begin, Size end) {
        Size plane = begin / out_rows, row = begin % out_rows;
        for (T* target = y + begin * out_columns; begin < end; ++begin, target += out_columns) {
            if (row >= top && row - top < rows && first < last) {
                const T* source = x + (plane * rows + row - top) * columns + (first - left);
                copy(source, target + first, last - first);
                if (!keep) fill(target, first), fill(target + last, out_columns - last);
            } else if (!keep) {
                fill(target, out_columns);
            }
            if (++row == out_rows) row = 0, ++plane;
        }
    });
}

}  // namespace

void define_movement(OperationTable& table) {
    define<copy_all<float>, copy_all<double>>(table, "copy", "x y count");
    define<zero<float>, zero<double>>(table, "zero", "y count");
    define<add<float>, add<double>>(table, "add", "a b y batch lanes size");
    define<transpose_each<float>, transpose_each<double>>(table, "transpose",
                                                          "x y batch rows columns");
    define<to_lanes<float>, to_lanes<double>>(table, "to_lanes", "x y batch size");
    define<from_lanes<float>, from_lanes<double>>(table, "from_lanes", "x y batch size");
    define<reframe<float>, reframe<double>>(
        table, "reframe", "x y batch lanes planes rows columns out_rows out_columns top left keep");
}

}  // namespace grenade::GRENADE_ISA
