// Calls the engine's operations by name, as a plan does, and compares what they write.
#pragma once

#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <vector>

#include "runtime/instruction_set.hpp"

namespace grenade {

template <class T>
void append(std::vector<Word>& words, const T* address) {
    words.push_back(reinterpret_cast<Word>(address));
}
inline void append(std::vector<Word>& words, std::nullptr_t) { words.push_back(0); }
inline void append(std::vector<Word>& words, Size number) { words.push_back(Word(number)); }
inline void append(std::vector<Word>& words, Name name) { words.push_back(Word(name)); }
inline void append(std::vector<Word>& words, double x) { words.push_back(std::bit_cast<Word>(x)); }
template <std::size_t count>
void append(std::vector<Word>& words, const std::array<Size, count>& numbers) {
    words.insert(words.end(), numbers.begin(), numbers.end());
}

// One instruction set in one precision.
template <class T>
class Operations {
  public:
    explicit Operations(const InstructionSet& set) : set_(set) {}

    Size lanes() const { return set_.vector_bytes / Size(sizeof(T)); }

    template <class... Operands>
    void run(const char* name, const Operands&... operands) const {
        std::vector<Word> words;
        (append(words, operands), ...);
        const Operation& operation = set_.operations.at(name);
        std::size_t expected = 0;
        for (auto* kinds = operation.kinds; *kinds; ++kinds) expected += std::strlen(*kinds);
        if (words.size() != expected) {
            std::printf("%s now takes other operands: %s\n", name, operation.arguments);
            std::exit(1);
        }
        operation.run[sizeof(T) == 8](words.data());
    }

    std::vector<T> random(Size count, T scale = 1) {
        std::uniform_real_distribution<T> uniform(-scale, scale);
        std::vector<T> values(count);
        for (T& value : values) value = uniform(generator_);
        return values;
    }

    void expect(const char* what, const std::vector<T>& found, const std::vector<double>& wanted) {
        const double tolerance = sizeof(T) == 8 ? 1e-12 : 5e-5;
        for (std::size_t i = 0; i < wanted.size(); ++i) {
            if (std::abs(found[i] - wanted[i]) <= tolerance * (1 + std::abs(wanted[i]))) continue;
            std::printf("%s on %s in float%zu: element %zu is %.17g, not %.17g\n", what,
                        set_.name.c_str(), 8 * sizeof(T), i, double(found[i]), wanted[i]);
            std::exit(1);
        }
        ++comparisons;
    }

    int comparisons = 0;

  private:
    const InstructionSet& set_;
    std::mt19937 generator_{0};
};

}  // namespace grenade
