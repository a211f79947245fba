// What the products of inference share: they pass over padded steps, and their weights are laid
// out beforehand.
#pragma once

#include <span>

#include "kernels/matmul/matmul.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {

// The rows of a and c. With `lengths`, those of each sample end in padding.
struct RealRows {
    const Size* lengths;
    Size all, per_sample, per_step;

    Size samples() const { return !lengths ? 1 : per_sample ? all / per_sample : 0; }
    Range of(Size sample) const {
        if (!lengths) return {0, all};
        const Size first = sample * per_sample;
        return {first, first + std::clamp<Size>(lengths[sample] * per_step, 0, per_sample)};
    }
    Size count() const {
        Size total = 0;
        for (Size sample = 0; sample < samples(); ++sample) total += of(sample).size();
        return total;
    }
};

// Real rows that are taken through all the weights together, while they are in the L2 cache.
constexpr Size band_rows = 96;
using Band = std::span<const Range>;

// Calls body(band) on the real rows whose numbers, among real rows, are in `wanted`.
template <class Body>
void for_bands(const RealRows& rows, Range wanted, const Body& body) {
    const Size most = even_block(wanted.size(), band_rows);
    Range runs[band_rows];
    Size run_count = 0, held = 0;
    for (Size sample = 0, passed = 0; passed < wanted.end; ++sample) {
        const Range own = rows.of(sample);
        Size row = own.begin + std::max<Size>(wanted.begin - passed, 0);
        const Size end = std::min(own.end, own.begin + wanted.end - passed);
        for (passed += own.size(); row < end;) {
            const Size taken = std::min(end - row, most - held);
            if (run_count == 0 || runs[run_count - 1].end != row) runs[run_count++].begin = row;
            runs[run_count - 1].end = row += taken;
            if ((held += taken) < most) continue;
            body(Band(runs, run_count));
            run_count = held = 0;
        }
    }
    if (held > 0) body(Band(runs, run_count));
}

// Shares a product among the threads, in bands by whole panels of columns, and finishes it.
// multiply_band(band, columns) fills those parts of c. Padding becomes zeros.
template <class T, class MultiplyBand>
void multiply_real_rows(const MatMul<T>& p, const Epilogue<T>& epilogue, const RealRows& rows,
                        Size panel, Size cycles_per_row, const MultiplyBand& multiply_band) {
    const auto work = [&](Range wanted, Range columns) {
        for_bands(rows, wanted, [&](Band band) {
            multiply_band(band, columns);
            for (const Range run : band) {
                finish(p.part(run.begin, run.end, columns.begin, columns.end), epilogue, p.c);
            }
        });
    };
    // A thread with rows of its own reads all the weights, which only many rows repay.
    const Size real = rows.count(), panels = ceil_divide(p.columns, panel);
    const bool b_is_small = p.depth * p.columns * Size(sizeof(T)) <= tuning.block_bytes / 2;
    if (panels == 1 || real >= thread_count() * (b_is_small ? 8 : 64)) {
        parallel_shares(real, cycles_per_row,
                        [&](Size begin, Size end) { work({begin, end}, {0, p.columns}); });
    } else {
        const Size cycles = std::max<Size>(real, 8) * cycles_per_row / panels;
        parallel_shares(panels, cycles, [&](Size begin, Size end) {
            work({0, real}, {begin * panel, std::min(end * panel, p.columns)});
        });
    }
    if (real == rows.all) return;
    const Size cycles = (rows.all - real) * ceil_divide(p.columns, width<T>) / rows.samples();
    parallel_for(rows.samples(), 10 + cycles, [&](Size begin, Size end) {
        for (Size sample = begin; sample < end; ++sample) {
            const Size first = rows.of(sample).end * p.columns;
            const Size count = (sample + 1) * rows.per_sample * p.columns - first;
            fill(p.c + first, count);
            if (epilogue.activated) fill(epilogue.activated + first, count);
        }
    });
}

}  // namespace grenade::GRENADE_ISA
