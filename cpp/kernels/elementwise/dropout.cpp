// Dropout keeps no mask and no generator. Whether an element survives is a hash of the seed, the
// step, the layer, the sample and the element's place in it, so the backward pass recomputes it and
// neither threads, shards nor the padding of a sequence can change it.
#include "kernels/elementwise/random.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

template <class T>
void dropout(const T* x, const Counters* counters, T* y, Size batch, Size size, Size layer,
             double rate) {
    using Bits = typename VectorOf<std::uint32_t, 4 * width<T>>::Type;
    const std::uint64_t key = layer_key(*counters, layer);
    const auto threshold = std::uint32_t(rate * (1u << 31));
    const Vec<T> gain = splat(rate < 1 ? T(1 / (1 - rate)) : T(0));
    const Bits offsets = __builtin_convertvector(lane_numbers<T>(), Bits);
    const Size first_sample = counters->first_sample;
    with_length(size, [=](auto length) {
        parallel_for(batch, 10 + 6 * length / width<T>, [=](Size begin, Size end) {
            for (Size sample = begin; sample < end; ++sample) {
                const std::uint64_t sample_key = mix(key, first_sample + sample);
                const Size at = sample * length;
                for_vectors<T>(length, [&](Size i, auto n) {
                    const auto kept =
                        hash(offsets + std::uint32_t(i), sample_key) >> 1 >= threshold;
                    const Vec<T> factor =
                        __builtin_convertvector(kept, Vec<Int<T>>) ? gain : Vec<T>{};
                    store(y + at + i, load(x + at + i, n) * factor, n);
                });
            }
        });
    });
}

}  // namespace

void define_dropout(OperationTable& table) {
    define<dropout<float>, dropout<double>>(table, "dropout", "x counters y batch size layer rate");
}

}  // namespace grenade::GRENADE_ISA
