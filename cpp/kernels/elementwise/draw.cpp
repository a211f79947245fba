// Uniform and normal numbers. Like dropout's mask, each is a hash of where it is wanted, so neither
// threads nor shards can change it, and the two precisions draw the same numbers but for rounding.
#include "kernels/elementwise/random.hpp"
#include "kernels/simd/elementary.hpp"
#include "runtime/operation.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA {
namespace {

constexpr Size block = 256;

// Two hashes for each element of a block, with room for a last vector's excess.
struct Hashes {
    std::uint32_t first[block + width<float>], second[block + width<float>];
};

// For the elements in `range` of all the samples laid end to end.
void hash_block(std::uint64_t key, Size first_sample, Size size, Range range, Hashes& hashes) {
    const auto lanes = bits_as<Vec<std::uint32_t>>(lane_numbers<float>());
    Size sample = first_sample + range.begin / size, place = range.begin % size;
    for (Size at = 0; at < range.size(); ++sample, place = 0) {
        const std::uint64_t sample_key = mix(key, sample), second_key = mix(sample_key, 0);
        const Size count = std::min(size - place, range.size() - at);
        for (Size i = 0; i < count; i += width<float>) {
            const auto places = lanes + std::uint32_t(place + i);
            store(hashes.first + at + i, hash(places, sample_key));
            store(hashes.second + at + i, hash(places, second_key));
        }
        at += count;
    }
}

// The leading `bits` bits of each hash, as a fraction.
template <class T, int bits>
INLINE Vec<T> fraction(const std::uint32_t* hashes) {
    using Signed = typename VectorOf<std::int32_t, 4 * width<T>>::Type;
    typename VectorOf<std::uint32_t, 4 * width<T>>::Type vector;
    std::memcpy(&vector, hashes, sizeof vector);
    return __builtin_convertvector(bits_as<Signed>(vector >> (32 - bits)), Vec<T>) / T(1u << bits);
}

template <class T>
INLINE Vec<T> uniform(const Hashes& hashes, Size i) {
    if constexpr (sizeof(T) == 4) return fraction<T, 24>(hashes.first + i);
    return fraction<T, 31>(hashes.first + i) + fraction<T, 22>(hashes.second + i) * T(0x1p-31);
}

// Box and Muller's method.
template <class T>
INLINE Vec<T> normal(const Hashes& hashes, Size i) {
    const Vec<T> above_zero = fraction<T, 31>(hashes.first + i) + T(0x1p-32);
    const Vec<T> angle = (fraction<T, 31>(hashes.second + i) - T(0.5)) * std::numbers::pi_v<T>;
    // Within a quarter turn of zero, the sine needs no reduction.
    const Vec<T> sine = angle * series<by_precision<T>(6, 11)>(angle * angle, [](int k) {
                            return (k % 2 ? -1 : 1) / factorial(2 * k + 1);
                        });
    return sqrt(-2 * elementary::log_of_positive(above_zero)) * sine;
}

template <class T>
void draw(const Counters* counters, T* y, Size batch, Size size, Size layer, Size is_normal) {
    const std::uint64_t key = layer_key(*counters, layer);
    const Size total = batch * size, cycles = (is_normal ? 30 : 10) * block / width<T>;
    parallel_for(ceil_divide(total, block), cycles, [=](Size begin, Size end) {
        Hashes hashes;
        for (Size first = begin * block; first < end * block; first += block) {
            const Range range{first, std::min(first + block, total)};
            hash_block(key, counters->first_sample, size, range, hashes);
            for_vectors<T>(range.size(), [&](Size i, auto n) INLINED {
                store(y + first + i, is_normal ? normal<T>(hashes, i) : uniform<T>(hashes, i), n);
            });
        }
    });
}

// The counters for a part of the batch that starts `count` samples into it.
void skip_samples(const Counters* counters, Counters* later, Size count) {
    *later = *counters;
    later->first_sample += count;
}

}  // namespace

void define_draw(OperationTable& table) {
    define<skip_samples>(table, "skip_samples", "counters later count");
    define<draw<float>, draw<double>>(table, "draw", "counters y batch size layer normal");
}

}  // namespace grenade::GRENADE_ISA
