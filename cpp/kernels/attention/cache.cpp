// Causal attention for a stream: new steps see each other, and the earlier ones in a cache. Reading
// the cache and adding to it are apart, so a call that is stopped leaves it as it was.
#include "kernels/attention/attention.hpp"
#include "kernels/normalization/softmax.hpp"
#include "runtime/operation.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// A cache is [sample][key head][slot][size, then value_size]. The step at a position has slot
// position % capacity, so with a window it is a ring.
template <class T>
Size cache_offset(const Attention<T>& a, Size sample, Size key_head, Size capacity, Size position) {
    const Size slot = (sample * a.key_heads + key_head) * capacity + position % capacity;
    return slot * (a.size + a.value_size);
}

template <class T>
void add_past(Head<T>& head, const T* cache, Size capacity, Size position) {
    const Attention<T>& a = head.of;
    head.first_position = position;
    head.runs[0].positions = {position, position + head.runs[0].positions.size()};
    for (Size first = position - std::min(position, a.behind); first < position;) {
        const Size end = std::min(position, first - first % capacity + capacity);
        const T* k = cache + cache_offset(a, head.sample, head.index / a.group(), capacity, first);
        const Size stride = a.size + a.value_size;
        head.runs[head.run_count++] = {
            {first, end}, row_major(k, stride), row_major(k + a.size, stride)};
        first = end;
    }
}

// One query would fill one lane of a block. Here the lanes run along its size instead.
template <class T>
void attend_alone(const Head<T>& head, Size query, T* y) {
    const Attention<T>& a = head.of;
    const Size seen = std::min(head.first_position + query, a.behind) + 1;
    const Workspace<T> weights(seen);
    T* next = weights;
    head.for_keys({query, query + 1}, seen, [&](const KeyRun<T>& run) {
        const Size keys = run.positions.size();
        multiply_by_dots<T>(
            {head.q.from(query, 0), run.k.transposed(), next, keys, 1, keys, a.size});
        next += keys;
    });
    for_vectors<T>(
        seen, [&](Size i, auto n) { store(weights + i, load(weights + i, n) * T(a.scale), n); });
    const T total = exponentiate<T>(weights, weights, Long{seen}).sum;
    y += head.output_offset(query);
    next = weights;
    head.for_keys({query, query + 1}, seen, [&](const KeyRun<T>& run) {
        const Size keys = run.positions.size();
        const MatMul<T> product{row_major<T>(next, keys),     run.v, y, 0, 1, a.value_size, keys,
                                next == weights ? nullptr : y};
        a.value_size % width<T> == 0 ? multiply_in_place(product) : multiply_by_panels(product);
        next += keys;
    });
    for_vectors<T>(a.value_size, [&](Size i, auto n) { store(y + i, load(y + i, n) / total, n); });
}

// `position` is that of the first new step. There is no mask, bias, dropout or padding.
template <class T>
void attend_cached(Attention<T> a, const T* cache, const Size* position, T* y, Size capacity) {
    const Size past = std::min(*position, a.behind), blocks = a.blocks();
    if (past < 0 || past > capacity) {
        fail(Failure::Cause::out_of_range, "the cache holds only %lld steps", (long long)capacity);
    }
    const Size vectors = ceil_divide(std::min(a.queries, query_block<T>), width<T>);
    const Size cycles = (past + a.keys + 16) * (a.size + a.value_size) / 4 * vectors;
    parallel_for(a.samples * a.heads * blocks, cycles, [&](Size begin, Size end) {
        for (Size item = begin; item < end; ++item) {
            Head<T> head(a, item / blocks / a.heads, item / blocks % a.heads);
            add_past(head, cache, capacity, *position);
            const Range queries = head.queries_of(item % blocks).first;
            if (4 * queries.size() > std::max<Size>(width<T>, 4)) {
                attend_block<T>(head, queries, y, nullptr);
                continue;
            }
            for (Size i = queries.begin; i < queries.end; ++i) attend_alone(head, i, y);
        }
    });
}

// Adds the new keys and values to the cache.
template <class T>
void remember_keys(Attention<T> a, const Size* position, T* cache, Size capacity) {
    const Range kept{std::max<Size>(a.keys - capacity, 0), a.keys};
    const Size cycles = kept.size() * (20 + (a.size + a.value_size) / width<T>);
    parallel_for(a.samples * a.key_heads, cycles, [&](Size begin, Size end) {
        for (Size item = begin; item < end; ++item) {
            const Size sample = item / a.key_heads, key_head = item % a.key_heads;
            const KeyRun<T> run = Head<T>(a, sample, key_head * a.group()).runs[0];
            for (Size step = kept.begin; step < kept.end; ++step) {
                T* slot = cache + cache_offset(a, sample, key_head, capacity, *position + step);
                copy(run.k.from(step, 0).data, slot, a.size);
                copy(run.v.from(step, 0).data, slot + a.size, a.value_size);
            }
        }
    });
}

}  // namespace

void define_attention_cache(OperationTable& table) {
    define<attend_cached<float>, attend_cached<double>>(table, "attend_cached",
                                                        "attention cache position y capacity");
    define<remember_keys<float>, remember_keys<double>>(table, "remember_keys",
                                                        "attention position cache capacity");
}

}  // namespace grenade::GRENADE_ISA
