// What the forward and backward passes of attention share.
#include "kernels/attention/attention.hpp"

namespace grenade::GRENADE_ISA {
namespace {

template <class T>
constexpr T hidden = -std::numeric_limits<T>::infinity();

// score = combine(score, term), over a block.
template <class T, class Combine>
void apply_term(const Head<T>& head, const Term<T>& term, Range queries, Range keys, T* scores,
                const Combine& combine) {
    constexpr Size pitch = query_block<T>;
    const auto [offset, query_stride, key_stride] = head.of.locate(term, head.sample, head.index);
    const T* first = term.data + offset + queries.begin * query_stride + keys.begin * key_stride;
    const auto with = [&](const auto& value) INLINED {
        for (Size key = 0; key < keys.size(); ++key) {
            for_vectors<T>(queries.size(), [&](Size i, auto n) INLINED {
                T* place = scores + key * pitch + i;
                store(place, combine(load(place), value(key, i, n)));
            });
        }
    };
    if (query_stride == 0) {
        const Size stride = key_stride;  // Clang 14's lambdas cannot capture a structured binding
        with([&](Size key, Size, auto) INLINED { return splat(first[key * stride]); });
    } else if (key_stride == 0) {
        with([&](Size, Size i, auto n) INLINED { return load(first + i, n); });
    } else {
        alignas(cache_line) T turned[key_block * pitch];
        pack(row_major(first, query_stride).transposed(), keys.size(), queries.size(), turned,
             pitch);
        with([&](Size key, Size i, auto) INLINED { return load(turned + key * pitch + i); });
    }
}

// Hides the keys that are too far from a vector of queries, the first of which is at `position`.
template <class T>
INLINE void hide_distant(const Attention<T>& a, Size position, Range keys, T* scores) {
    const auto hide = [&](Size key, const auto& lanes) INLINED {
        T* place = scores + (key - keys.begin) * query_block<T>;
        store(place, lanes ? splat(hidden<T>) : load(place));
    };
    for (Size key = std::max(keys.begin, position + a.ahead + 1); key < keys.end; ++key) {
        hide(key, first_lanes<T>(key - a.ahead - position));
    }
    const Size end = std::min(keys.end, position + width<T> - 1 - a.behind);
    for (Size key = keys.begin; key < end; ++key) {
        hide(key, ~first_lanes<T>(key + a.behind - position + 1));
    }
}

}  // namespace

template <class T>
void Head<T>::score(Range queries, const T* turned, const KeyRun<T>& keys, T* scores) const {
    using V = Vec<T>;
    const Size lanes = round_up(queries.size(), width<T>);
    multiply_in_place<T>({keys.k, row_major(turned, query_block<T>), scores, query_block<T>,
                          keys.positions.size(), lanes, of.size});
    if (of.bias.data) {
        apply_term(*this, of.bias, queries, keys.positions, scores,
                   [](V score, V bias) INLINED { return score + bias; });
    }
    if (of.mask.data) {
        apply_term(*this, of.mask, queries, keys.positions, scores,
                   [](V score, V seen) INLINED { return seen == 0 ? splat(hidden<T>) : score; });
    }
    for (Size i = 0; i < lanes; i += width<T>) {
        hide_distant(of, first_position + queries.begin + i, keys.positions, scores + i);
    }
}

template <class T>
void Head<T>::drop(Range queries, Range keys, T* block) const {
    const Dropping dropping = of.dropping;
    for (Size key = keys.begin; key < keys.end; ++key, block += query_block<T>) {
        const std::uint64_t row_key = mix(dropout_key, key);
        for (Size i = 0; i < queries.size(); i += width<T>) {
            store(block + i, load(block + i) * dropping.factors<T>(row_key, queries.begin + i));
        }
    }
}

template <class T>
GatheredKeys<T>::GatheredKeys(const Head<T>& head, Size blocks)
    : run_(head.runs[0]),
      is_copied_(blocks >= 4 && run_.positions.size() > key_block),
      memory_(is_copied_ ? run_.positions.size() * (head.of.size + head.of.value_size) : 0) {
    if (!is_copied_) return;
    T* next = memory_;
    const auto gather = [&](Matrix<T>& rows, Size size) {
        for_polling(run_.positions,
                    [&](Size key) { copy(rows.from(key, 0).data, next + key * size, size); });
        rows = row_major<T>(next, size);
        next += run_.positions.size() * size;
    };
    gather(run_.k, head.of.size);
    gather(run_.v, head.of.value_size);
}

template struct Head<float>;
template struct Head<double>;
template class GatheredKeys<float>;
template class GatheredKeys<double>;

}  // namespace grenade::GRENADE_ISA
