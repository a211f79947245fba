// The sums that give bias gradients, and those that join the slices of a batch.
#include "kernels/simd/sums.hpp"

#include <functional>

#include "runtime/operation.hpp"

namespace grenade::GRENADE_ISA {
namespace {

constexpr Size band = 32;  // rows that are summed in registers

// total += the sum over `rows` rows of x, each times its row of `factor` if there is one.
template <class T, class Length>
void add_rows(const T* x, const T* factor, T* total, Size rows, Length columns) {
    for (Size first = 0; first < rows; first += band) {
        const Size end = std::min(first + band, rows) * columns;
        for_vectors<T>(columns, [&](Size column, auto n) INLINED {
            Vec<T> even{}, odd{};
            Size i = first * columns + column;
            for (; factor && i < end; i += columns) even += load(x + i, n) * load(factor + i, n);
            for (; i + columns < end; i += 2 * columns) {
                even += load(x + i, n), odd += load(x + i + columns, n);
            }
            if (i < end) even += load(x + i, n);
            store(total + column, load(total + column, n) + (even + odd), n);
        });
    }
}

template <class T>
void sum_rows(const T* x, const T* factor, T* total, Size rows, Size columns) {
    const Size cycles = 2 * rows * ceil_divide(columns, width<T>);
    if (cycles < 2 * least_share) {
        fill(total, columns);
        return add_rows(x, factor, total, rows, columns);
    }
    const PartialSums<T> sums(total, columns, rows, 2 + std::min<Size>(rows / 512 * 2, 14));
    parallel_for(sums.chunks(), cycles / sums.chunks(), [&](Size begin, Size end) {
        for (Size chunk = begin; chunk < end; ++chunk) {
            const auto sum = [&](Range own, const Totals<T>& part) {
                const Size offset = own.begin * columns;
                fill(part.data, columns);
                with_length(columns, [&](auto length) {
                    add_rows(x + offset, factor ? factor + offset : nullptr, part.data, own.size(),
                             length);
                });
            };
            sum_in_pieces<T>(sums.items(chunk), band * longest_sum / 4,
                             {sums[chunk], 1, columns, columns}, sum);
        }
    });
    sums.finish();
}

// total[channel] = the sum of that channel's plane over the batch.
template <class T>
void sum_planes(const T* x, T* total, Size batch, Size lanes, Size channels, Size plane) {
    constexpr Size piece = 1024 * width<T>;
    const Size run = plane * lanes;
    const PartialSums<T> sums(total, channels, ceil_divide(batch, lanes));
    const Size cycles = (batch * plane * 2 / width<T> + 8 * batch / lanes) / sums.chunks();
    parallel_for(sums.chunks() * channels, cycles, [&](Size begin, Size end) {
        for (Size task = begin; task < end; ++task) {
            const Size chunk = task / channels, channel = task % channels;
            double sum = 0;
            for (Size i = sums.first_item(chunk), last = sums.first_item(chunk + 1); i < last;
                 ++i) {
                const T* values = x + (i * channels + channel) * run;
                for (Size done = 0; done < run; done += piece) {
                    sum += sum_run(values + done, std::min(piece, run - done), std::plus{});
                }
            }
            sums[chunk][channel] = T(sum);
        }
    });
    sums.finish();
}

// Each slice has left its sums `pitch` after those of the one before. A lone slice has put them in
// `total` itself. Threads share the elements out as they will in the update.
template <class T>
void sum_slices(const T* partials, T* total, Size count, Size slices, Size pitch) {
    if (slices == 1) return;
    constexpr Size block = 256;
    parallel_blocks(count, block, 4 * slices * block / width<T>, [=](Size begin, Size end) {
        for_vectors<T>(end - begin, [=](Size i, auto n) INLINED {
            const T* partial = partials + begin + i;
            Vec<T> sum = load(partial, n);
            for (Size slice = 1; slice < slices; ++slice) sum += load(partial + slice * pitch, n);
            store(total + begin + i, sum, n);
        });
    });
}

}  // namespace

void define_sums(OperationTable& table) {
    define<sum_slices<float>, sum_slices<double>>(table, "sum_slices",
                                                  "partials total count slices pitch");
    define<sum_rows<float>, sum_rows<double>>(table, "sum_rows", "x factor? total rows columns");
    define<sum_planes<float>, sum_planes<double>>(table, "sum_planes",
                                                  "x total batch lanes channels plane");
}

}  // namespace grenade::GRENADE_ISA
