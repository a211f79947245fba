// The softmax is taken as the keys go by: what has been summed so far shrinks whenever a larger
// score turns up.
#include "kernels/attention/attention.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// Calls body(pointer, v) for each of the first `vectors` vectors of each row of a block.
template <int vectors, class T, class Body>
INLINE void for_block(T* block, Size rows, const Body& body) {
    for (T* row = block; row < block + rows * query_block<T>; row += query_block<T>) {
        unroll<vectors>([&](auto v) INLINED { body(row + v * width<T>, v); });
    }
}

template <class T, int vectors>
void attend_vectors(const Head<T>& head, Range queries, T* y, T* saved) {
    constexpr Size pitch = query_block<T>, lanes = vectors * width<T>;
    const Attention<T>& a = head.of;
    const Workspace<T> turned((a.size + a.value_size) * pitch);
    T* const output = turned + a.size * pitch;
    alignas(cache_line) T scores[key_block * pitch];
    pack<T>(head.q.from(queries.begin, 0).transposed(), a.size, queries.size(), turned, pitch);
    for_block<vectors, T>(turned, a.size,
                          [scale = T(a.scale)](T* q, int) INLINED { store(q, load(q) * scale); });

    // Starting from a finite number, a query that has seen nothing subtracts no infinity.
    Vec<T> largest[vectors], total[vectors] = {};
    unroll<vectors>([&](auto v) INLINED { largest[v] = splat(std::numeric_limits<T>::lowest()); });
    bool is_begun = false;
    Pacer pace;
    head.for_keys(queries, key_block, [&](const KeyRun<T>& run) INLINED {
        const Size keys = run.positions.size();
        head.score(queries, turned, run, scores);
        Vec<T> best[vectors], sum[vectors] = {}, shrink[vectors];
        unroll<vectors>([&](auto v) INLINED { best[v] = largest[v]; });
        for_block<vectors>(scores, keys, [&](T* score, int v) INLINED {
            best[v] = at_least(best[v], load(score));
        });
        for_block<vectors>(scores, keys, [&](T* score, int v) INLINED {
            const Vec<T> weight = decay(load(score) - best[v]);
            store(score, weight);
            sum[v] += weight;
        });
        unroll<vectors>([&](auto v) INLINED {
            shrink[v] = decay(largest[v] - best[v]);
            total[v] = fma(total[v], shrink[v], sum[v]);
            largest[v] = best[v];
        });
        if (a.dropping.counters) head.drop(queries, run.positions, scores);
        for_block<vectors>(output, is_begun ? a.value_size : 0,
                           [&](T* part, int v) INLINED { store(part, load(part) * shrink[v]); });
        multiply_in_place<T>({run.v.transposed(), row_major<T>(scores, pitch), output, pitch,
                              a.value_size, lanes, keys, is_begun ? output : nullptr, pitch});
        is_begun = true;
        pace(keys * vectors * (a.size + a.value_size + 12));
    });

    if (!is_begun) fill(output, a.value_size * pitch);
    unroll<vectors>([&](auto v) INLINED {
        total[v] = total[v] == 0 ? Vec<T>{} : 1 / total[v];
        if (!saved) return;
        const Size first = queries.begin + v * width<T>;
        const Size count = std::min(width<T>, queries.end - first);
        store(saved + head.saved_offset(first), largest[v], count);
        store(saved + head.saved_offset(first) + a.queries, total[v], count);
    });
    for_block<vectors>(output, a.value_size,
                       [&](T* part, int v) INLINED { store(part, load(part) * total[v]); });
    transpose(output, pitch, y + head.output_offset(queries.begin), a.heads * a.value_size,
              a.value_size, queries.size(), a.value_size);
}

template <class T>
void attend(Attention<T> a, T* y, T* saved) {
    const Size blocks = a.blocks();
    parallel_shares(a.samples * a.heads * blocks, a.cycles(), [&](Size begin, Size end) {
        Pacer pace;
        for_runs(begin, end, blocks, [&](Size item, Range turns) {
            Head<T> head(a, item / a.heads, item % a.heads);
            const GatheredKeys<T> gathered(head, turns.size());
            head.runs[0] = gathered.run();
            for (Size turn = turns.begin; turn < turns.end; ++turn) {
                // From both ends in turn, as causal blocks cost more the later they are.
                const Size block = turn % 2 ? blocks - 1 - turn / 2 : turn / 2;
                const auto [real, padding] = head.queries_of(block);
                if (real.size() > 0) attend_block(head, real, y, saved);
                for (Size query = padding.begin; query < padding.end; ++query) {
                    fill(y + head.output_offset(query), a.value_size);
                }
                pace(a.cycles());
            }
        });
    });
}

// What dropout multiplies each weight by, as [sample][head][key][query].
template <class T>
void attention_dropout(Dropping dropping, T* y, Size samples, Size repeats, Size heads, Size keys,
                       Size queries) {
    parallel_for(samples * heads * keys, 40 + queries, [&](Size begin, Size end) {
        for (Size row = begin; row < end; ++row) {
            const std::uint64_t key =
                mix(dropping.key_of(row / keys / heads, repeats, row / keys % heads), row % keys);
            for_vectors<T>(queries, [&](Size i, auto n) {
                store(y + row * queries + i, dropping.factors<T>(key, i), n);
            });
        }
    });
}

}  // namespace

template <class T>
void attend_block(const Head<T>& head, Range queries, T* y, T* saved) {
    with_constant<query_block<T> / width<T>>(ceil_divide(queries.size(), width<T>), [&](auto n) {
        attend_vectors<T, n>(head, queries, y, saved);
    });
}

template void attend_block(const Head<float>&, Range, float*, float*);
template void attend_block(const Head<double>&, Range, double*, double*);

void define_attention(OperationTable& table) {
    define<attend<float>, attend<double>>(table, "attend", "attention y saved?");
    define<attention_dropout<float>, attention_dropout<double>>(
        table, "attention_dropout", "dropping y samples repeats heads keys queries");
}

}  // namespace grenade::GRENADE_ISA
