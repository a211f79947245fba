// Attention, a block of queries against a block of keys at a time. Scores are held as [key][query],
// so each query has a lane: its softmax needs no sum across lanes, and keys and values are only
// ever broadcast, from wherever they lie and whatever their size.
#pragma once

#include "kernels/elementwise/random.hpp"
#include "kernels/matmul/matmul.hpp"
#include "kernels/simd/math.hpp"

namespace grenade::GRENADE_ISA {

template <class T>
constexpr Size query_block = 4 * width<T>;
constexpr Size key_block = 96;

// A mask or a bias: [sample][head][query][key], less the axes that it is the same along.
template <class T>
struct Term {
    enum Axis { samples = 1, heads = 2, queries = 4, keys = 8 };
    const T* data;
    Size axes;
};

// One head's part of a term.
struct TermPlace {
    Size offset, query_stride, key_stride;
};

// Which weights survive is a hash, as in dropout.cpp.
struct Dropping {
    static constexpr const char* kinds = "rif";
    const Counters* counters;  // null for none
    Size layer;
    double rate;

    // A sample of the caller's is `repeats` of the kernel's.
    std::uint64_t key_of(Size sample, Size repeats, Size head) const {
        const Size own = counters->first_sample + sample / repeats;
        return mix(mix(mix(layer_key(*counters, layer), own), sample % repeats), head);
    }

    // What the weights of a vector of queries are multiplied by. `key` is mix(key_of(…), a key).
    template <class T>
    INLINE Vec<T> factors(std::uint64_t key, Size query) const {
        using Bits = typename VectorOf<std::uint32_t, 4 * width<T>>::Type;
        const Bits queries = __builtin_convertvector(lane_numbers<T>(), Bits) + unsigned(query);
        const auto kept = hash(queries, key) >> 1 >= std::uint32_t(rate * (1u << 31));
        const Vec<T> gain = splat(rate < 1 ? T(1 / (1 - rate)) : T(0));
        return __builtin_convertvector(kept, Vec<Int<T>>) ? gain : Vec<T>{};
    }
};

// Where one of q, k and v, or its gradient, is.
template <class T>
struct Steps {
    T* data;
    Size stride;
};

// Each of q, k and v is [sample][step][head][size]. One that is null follows the one before it in
// each step, as a single projection leaves them.
template <class T>
struct Triple {
    static constexpr const char* kinds = "www";
    T *q, *k, *v;
};

// Keys and values at consecutive positions.
template <class T>
struct KeyRun {
    Range positions;
    Matrix<T> k, v;
};

template <class T>
struct Attention {
    static constexpr const char* kinds = "rrrrriiiiiiiiiifriririf";
    Triple<const T> inputs;
    const Size *query_lengths, *key_lengths;
    Size samples, repeats, queries, keys, heads, key_heads, size, value_size;
    Size behind, ahead;  // how far from its own position a query sees
    double scale;
    Term<T> mask, bias;
    Dropping dropping;

    Size group() const { return heads / key_heads; }
    Size real_steps(const Size* lengths, Size sample, Size all) const {
        return lengths ? std::min(lengths[sample / repeats], all) : all;
    }
    Size blocks() const { return ceil_divide(queries, query_block<T>); }
    // Forwards, for a block of queries.
    Size cycles() const {
        const Size vectors = ceil_divide(std::min(queries, query_block<T>), width<T>);
        const Size seen = std::min(keys, behind + ahead + query_block<T>);
        return 200 + vectors * (seen + 32) * (size + value_size + 12) / 2;
    }

    // For one head of one sample, in the inputs or their gradients.
    template <class U>
    std::array<Steps<U>, 3> locate(Triple<U> arrays, Size sample, Size head) const {
        auto [q, k, v] = arrays;
        const Size q_size = heads * size, k_size = key_heads * size;
        const Size v_size = key_heads * value_size, from_k = k_size + (v ? 0 : v_size);
        const Size q_stride = q_size + (k ? 0 : from_k), k_stride = k ? from_k : q_stride;
        const Size v_stride = v ? v_size : k_stride, shared = head / group();
        if (!k) k = q + q_size;
        if (!v) v = k + k_size;
        return {{{q + sample * queries * q_stride + head * size, q_stride},
                 {k + sample * keys * k_stride + shared * size, k_stride},
                 {v + sample * keys * v_stride + shared * value_size, v_stride}}};
    }

    Size size_of(const Term<T>& term) const {
        return (term.axes & term.samples ? samples : 1) * (term.axes & term.heads ? heads : 1) *
               (term.axes & term.queries ? queries : 1) * (term.axes & term.keys ? keys : 1);
    }

    TermPlace locate(const Term<T>& term, Size sample, Size head) const {
        const auto count = [&](int axis, Size all) { return term.axes & axis ? all : 1; };
        const auto stride = [&](int axis, Size step) { return term.axes & axis ? step : 0; };
        const Size row = count(term.keys, keys), plane = row * count(term.queries, queries);
        return {sample * stride(term.samples, plane * count(term.heads, heads)) +
                    head * stride(term.heads, plane),
                stride(term.queries, row), stride(term.keys, 1)};
    }

    // The keys that some of these queries see, among `all`.
    Range seen_by(Range positions, Range all) const {
        return {std::max(all.begin, positions.begin - behind),
                std::min(all.end, positions.end + ahead)};
    }
};

// One head of one sample.
template <class T>
struct Head {
    const Attention<T>& of;
    Size sample, index;
    Matrix<T> q;
    Size first_position = 0;  // of its queries
    std::uint64_t dropout_key = 0;
    KeyRun<T> runs[3];  // any but the first are a stream's past
    int run_count = 1;

    Head(const Attention<T>& a, Size sample, Size index) : of(a), sample(sample), index(index) {
        const auto [queries, k, v] = a.locate(a.inputs, sample, index);
        q = row_major(queries.data, queries.stride);
        runs[0] = {{0, a.real_steps(a.key_lengths, sample, a.keys)},
                   row_major(k.data, k.stride),
                   row_major(v.data, v.stride)};
        if (a.dropping.counters) dropout_key = a.dropping.key_of(sample, a.repeats, index);
    }

    // The real queries of a block, and its padding.
    std::pair<Range, Range> queries_of(Size block) const {
        const Size begin = block * query_block<T>;
        const Size end = std::min(begin + query_block<T>, of.queries);
        const Size real = std::max(of.real_steps(of.query_lengths, sample, end), begin);
        return {{begin, real}, {real, end}};
    }

    // Of a query, in an array that is laid out as the output is.
    Size output_offset(Size query) const {
        return ((sample * of.queries + query) * of.heads + index) * of.value_size;
    }
    // Of a query's largest score. The inverse of its sum of weights is `queries` further on.
    Size saved_offset(Size query) const {
        return 2 * (sample * of.heads + index) * of.queries + query;
    }

    // Calls body(run) on runs of at most `most` keys, which cover all that these queries see.
    template <class Body>
    INLINE void for_keys(Range queries, Size most, const Body& body) const {
        const Range positions{first_position + queries.begin, first_position + queries.end};
        for (const KeyRun<T>* run = runs; run < runs + run_count; ++run) {
            const Range seen = of.seen_by(positions, run->positions);
            for (Size first = seen.begin; first < seen.end; first += most) {
                const Size row = first - run->positions.begin;
                body(KeyRun<T>{{first, std::min(first + most, seen.end)},
                               run->k.from(row, 0),
                               run->v.from(row, 0)});
            }
        }
    }

    // scores[key][query], with minus infinity for what is hidden. `turned` is the queries,
    // scaled, as [size][query]. Both have rows of query_block.
    void score(Range queries, const T* turned, const KeyRun<T>& keys, T* scores) const;
    // Multiplies such a block by dropout's factors.
    void drop(Range queries, Range keys, T* block) const;
};

// A copy of one head's keys and values with no gaps, where enough blocks of queries will read them.
// Far apart, they would keep to a few sets of the caches.
template <class T>
class GatheredKeys {
  public:
    GatheredKeys(const Head<T>& head, Size blocks);
    const KeyRun<T>& run() const { return run_; }

  private:
    KeyRun<T> run_;
    bool is_copied_;
    Workspace<T> memory_;
};

// Fills a block of queries' part of y, and of `saved` if there is one.
template <class T>
void attend_block(const Head<T>& head, Range queries, T* y, T* saved);

// e^x for x <= 0, and exactly zero for minus infinity.
template <class V>
INLINE V decay(V x) {
    if constexpr (sizeof(Scalar<V>) == 8) {
        return exp(x);
    } else {  // 2^whole times a minimax fit to 2^fraction, within 1e-7
        const V log2e = splat(std::numbers::log2e_v<float>);
        x = at_least(x, splat(-88.f));
        const V shifted = fma(x, log2e, splat(rounder<float> + 127));
        const V fraction = fma(x, log2e, (rounder<float> + 127) - shifted);
        return bits_as<V>(bits_as<Vec<std::uint32_t>>(shifted) << 23) *
               series<6>(fraction, [](int i) {
                   return std::array{1.0,          0.693146978,   0.240222421,
                                     0.0555073374, 0.00967151281, 0.00132647272}[i];
               });
    }
}

}  // namespace grenade::GRENADE_ISA
