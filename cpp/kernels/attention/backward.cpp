// The weights are worked out again, a block at a time. With w the weights before they are divided
// by their sum, and g = dy / that sum:
//
//     dv = wᵀ g    dscores = w (g vᵀ - g · y)    dq = scale dscores k    dk = scale dscoresᵀ q
#include "kernels/attention/attention.hpp"
#include "kernels/normalization/softmax.hpp"
#include "kernels/simd/sums.hpp"
#include "runtime/operation.hpp"

namespace grenade::GRENADE_ISA {
namespace {

template <class T>
struct Gradients {
    const T *y, *saved, *dy;
    Triple<T> d;
    T* dbias;
};

// Where the gradients of one head's keys and values are summed.
template <class T>
struct KeySums {
    Steps<T> dk, dv;
    bool are_begun;  // or else the one block of queries that there is writes them
};

// Apart from the gradients themselves, they lie as [key][size, then value_size].
template <class T>
Size sums_pitch(const Attention<T>& a) {
    return a.size + a.value_size;
}

template <class T>
void add_to_bias(const Head<T>& head, Range queries, Range keys, const T* dscores, T* dbias) {
    const auto [offset, query_stride, key_stride] =
        head.of.locate(head.of.bias, head.sample, head.index);
    T* row = dbias + offset + queries.begin * query_stride + keys.begin * key_stride;
    alignas(cache_line) T turned[query_block<T> * key_block];
    pack(row_major(dscores, query_block<T>).transposed(), queries.size(), keys.size(), turned,
         key_block);
    // What is added to every score of a query changes nothing, so its gradient is zero.
    for (Size i = 0; key_stride && i < queries.size(); ++i, row += query_stride) {
        add_to(turned + i * key_block, row, keys.size());
    }
}

// Fills a block of queries' part of dq, and adds to `sums` and dbias.
template <class T>
void differentiate_block(const Head<T>& head, Range queries, const Gradients<T>& given,
                         const KeySums<T>& sums) {
    constexpr Size pitch = query_block<T>;
    const Attention<T>& a = head.of;
    const Size count = queries.size(), lanes = round_up(count, width<T>);
    const Size q_pitch = round_up(a.size, width<T>), g_pitch = round_up(a.value_size, width<T>);
    const Workspace<T> q(pitch * (3 * q_pitch + 2 * g_pitch));
    T *const g = q + pitch * q_pitch, *const q_turned = g + pitch * g_pitch;
    T *const g_turned = q_turned + pitch * q_pitch, *const dq_turned = g_turned + pitch * g_pitch;
    alignas(cache_line) T weights[key_block * pitch], dscores[key_block * pitch];
    alignas(cache_line) T largest[pitch], along[pitch];

    const T scale = T(a.scale), *saved = given.saved + head.saved_offset(queries.begin);
    const Size y_stride = a.heads * a.value_size, y_offset = head.output_offset(queries.begin);
    for (Size first = 0; first < count; first += width<T>) {
        const Size present = std::min(width<T>, count - first);
        Vec<T> products[width<T>] = {};
        for_vectors<T>(a.size, [&](Size j, auto n) INLINED {
            for (Size i = first; i < first + present; ++i) {
                store(q + i * q_pitch + j, load(head.q.from(queries.begin + i, j).data, n) * scale);
            }
        });
        for_vectors<T>(a.value_size, [&](Size j, auto n) INLINED {
            for (Size i = first; i < first + present; ++i) {
                const Size at = y_offset + i * y_stride + j;
                const Vec<T> part = load(given.dy + at, n) * saved[a.queries + i];
                store(g + i * g_pitch + j, part);
                products[i - first] += part * load(given.y + at, n);
            }
        });
        store(along + first, sum_each<width<T>>(products));
        store(largest + first, load(saved + first, present));
    }
    transpose<T>(q, q_pitch, q_turned, pitch, count, a.size, lanes);
    transpose<T>(g, g_pitch, g_turned, pitch, count, a.value_size, lanes);

    bool is_begun = false;
    Pacer pace;
    head.for_keys(queries, key_block, [&](const KeyRun<T>& run) INLINED {
        const Size keys = run.positions.size();
        head.score(queries, q_turned, run, weights);
        multiply_in_place<T>(
            {run.v, row_major<T>(g_turned, pitch), dscores, pitch, keys, lanes, a.value_size});
        if (a.dropping.counters) head.drop(queries, run.positions, dscores);
        for (Size i = 0; i < lanes; i += width<T>) {
            const Vec<T> best = load(largest + i), mean = load(along + i);
#pragma GCC unroll 2
            for (Size at = i; at < keys * pitch; at += pitch) {
                const Vec<T> weight = decay(load(weights + at) - best);
                store(weights + at, weight);
                store(dscores + at, weight * (load(dscores + at) - mean));
            }
        }
        if (a.dropping.counters) head.drop(queries, run.positions, weights);
        if (given.dbias) add_to_bias(head, queries, run.positions, dscores, given.dbias);
        const auto add_to_keys = [&](Steps<T> sum, const T* block, Matrix<T> rows, Size size) {
            T* const own = sum.data + run.positions.begin * sum.stride;
            multiply_in_place<T>({row_major(block, pitch), rows, own, sum.stride, keys, size, count,
                                  sums.are_begun ? own : nullptr, sum.stride});
        };
        add_to_keys(sums.dv, weights, row_major<T>(g, g_pitch), a.value_size);
        add_to_keys(sums.dk, dscores, row_major<T>(q, q_pitch), a.size);
        multiply_in_place<T>({run.k.transposed(), row_major<T>(dscores, pitch), dq_turned, pitch,
                              a.size, lanes, keys, is_begun ? dq_turned : nullptr, pitch});
        is_begun = true;
        pace(keys * lanes * (sums_pitch(a) + 8) / 4);
    });

    for (T* row = dq_turned; row < dq_turned + a.size * pitch; row += pitch) {
        for (Size i = 0; i < lanes; i += width<T>) {
            store(row + i, is_begun ? load(row + i) * scale : Vec<T>{});
        }
    }
    const Steps<T> dq = a.locate(given.d, head.sample, head.index)[0];
    transpose(dq_turned, pitch, dq.data + queries.begin * dq.stride, dq.stride, a.size, count,
              a.size);
}

// For the heads that share one key head, and every `parts`th block of their queries.
template <class T>
void differentiate_group(const Attention<T>& a, Size sample, Size key_head, Size part, Size parts,
                         const Gradients<T>& given, T* memory) {
    const Size first = key_head * a.group(), pitch = sums_pitch(a);
    const KeySums<T> sums{{memory, pitch}, {memory + a.size, pitch}, true};
    fill(memory, a.keys * pitch);
    const GatheredKeys<T> gathered(Head<T>(a, sample, first), a.group() * a.blocks() / parts);
    for (Size index = first; index < first + a.group(); ++index) {
        Head<T> head(a, sample, index);
        head.runs[0] = gathered.run();
        for (Size block = part; block < a.blocks(); block += parts) {
            const auto [real, padding] = head.queries_of(block);
            if (real.size() > 0) differentiate_block(head, real, given, sums);
            for (Size query = padding.begin; query < padding.end; ++query) {
                const Steps<T> dq = a.locate(given.d, sample, index)[0];
                fill(dq.data + query * dq.stride, a.size);
            }
            poll_interrupt(2 * a.cycles());
        }
    }
}

// A short sequence is one block of queries, which sees every key if it has no padding or window.
// The gradients of the keys then need no sums. Says whether that was so.
template <class T>
bool differentiate_if_short(const Attention<T>& a, Size sample, Size index,
                            const Gradients<T>& given) {
    if (a.heads != a.key_heads || a.blocks() != 1) return false;
    const Head<T> head(a, sample, index);
    const auto [real, padding] = head.queries_of(0);
    if (padding.size() > 0 || a.seen_by(real, head.runs[0].positions).size() != a.keys)
        return false;
    const auto places = a.locate(given.d, sample, index);
    differentiate_block(head, real, given, {places[1], places[2], false});
    poll_interrupt(2 * a.cycles());
    return true;
}

template <class T>
void store_sums(const Attention<T>& a, Size sample, Size key_head, const T* sums,
                const Gradients<T>& given) {
    const auto places = a.locate(given.d, sample, key_head * a.group());
    const Steps<T> dk = places[1], dv = places[2];
    for_polling({0, a.keys}, [&](Size key) INLINED {
        copy(sums + key * sums_pitch(a), dk.data + key * dk.stride, a.size);
        copy(sums + key * sums_pitch(a) + a.size, dv.data + key * dv.stride, a.value_size);
    });
}

// `d` is for the gradients of q, k and v.
template <class T>
void attend_backward(Attention<T> a, const T* y, const T* saved, const T* dy, Triple<T> d,
                     T* dbias) {
    const Gradients<T> given{y, saved, dy, d, dbias};
    // A task keeps together the samples and heads that add to the same elements of dbias.
    const auto shares = [&](int axis) { return dbias && !(a.bias.axes & axis); };
    const bool shares_samples = shares(a.bias.samples), shares_heads = shares(a.bias.heads);
    const Size bias_size = dbias ? a.size_of(a.bias) : 0;
    const PartialSums<T> bias_sums(dbias, bias_size, shares_samples ? a.samples : 1);
    for (Size chunk = 0; chunk < bias_sums.chunks(); ++chunk) fill(bias_sums[chunk], bias_size);
    const Size head_tasks = shares_heads ? 1 : a.key_heads;
    const Size tasks = (shares_samples ? bias_sums.chunks() : a.samples) * head_tasks;
    if (tasks == 0) return;

    // Too few tasks to share among threads are cut into parts, each with its own sums.
    constexpr Size enough_tasks = 8;
    const Size parts = shares(a.bias.queries) || a.blocks() < 2
                           ? 1
                           : std::min(ceil_divide(enough_tasks, tasks), a.blocks());
    const Size groups = a.samples * a.key_heads, group_size = a.keys * sums_pitch(a);
    const Workspace<T> parted(parts > 1 ? groups * parts * group_size : 0);
    const Size cycles = 5 * a.samples * a.heads * a.blocks() / (2 * tasks * parts) * a.cycles();
    parallel_shares(tasks * parts, cycles, [&](Size begin, Size end) {
        const Workspace<T> own(parts > 1 ? 0 : group_size);
        for (Size i = begin; i < end; ++i) {
            const Size part = i % parts, first = i / parts % head_tasks;
            const Size chunk = i / parts / head_tasks;
            const Range samples = shares_samples ? bias_sums.items(chunk) : Range{chunk, chunk + 1};
            Gradients<T> ours = given;
            if (shares_samples) ours.dbias = bias_sums[chunk];
            for (Size sample = samples.begin; sample < samples.end; ++sample) {
                for (Size head = first; head < a.key_heads; head += head_tasks) {
                    if (differentiate_if_short(a, sample, head, ours)) continue;
                    const Size slot = (sample * a.key_heads + head) * parts + part;
                    T* const sums = parts > 1 ? parted + slot * group_size : own;
                    differentiate_group(a, sample, head, part, parts, ours, sums);
                    if (parts == 1) store_sums<T>(a, sample, head, sums, given);
                }
            }
        }
    });
    bias_sums.finish();
    parallel_for(parts > 1 ? groups : 0, parts * group_size / 4, [&](Size begin, Size end) {
        for (Size group = begin; group < end; ++group) {
            T* const sums = parted + group * parts * group_size;
            for (Size part = 1; part < parts; ++part) {
                add_to(sums + part * group_size, sums, group_size);
            }
            store_sums<T>(a, group / a.key_heads, group % a.key_heads, sums, given);
        }
    });
}

}  // namespace

void define_attention_backward(OperationTable& table) {
    define<attend_backward<float>, attend_backward<double>>(table, "attend_backward",
                                                            "attention y saved dy d dbias?");
}

}  // namespace grenade::GRENADE_ISA
