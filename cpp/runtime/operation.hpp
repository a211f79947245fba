// The table of operations. A kernel is an ordinary function; its row gives it a name and names
// its arguments. Everything else that Python needs to know is read off the function's type.
#pragma once

#include <array>
#include <cstring>
#include <type_traits>
#include <utility>

#include "runtime/common.hpp"

namespace grenade {

// Every operand travels as one word: an address, a size, a name or the bits of a double.
using Word = std::uint64_t;
constexpr int most_operands = 32;

// As a kernel's last argument: all the words that remain. They must say how many they are.
struct Variadic {
    static constexpr const char* kinds = "*";
    const Word* words;
};

struct Operation {
    const char* name;
    const char* arguments;  // names, with "?" after each that may be null
    // For each argument, a letter a word: (r)ead, (w)ritten, (i)nteger, (f)loat or (n)ame.
    // The last may be "*" instead: any number of words, of any kinds.
    const char* const* kinds;
    void (*run[2])(const Word*);  // in float32 and in float64
};

class OperationTable;
void add_operation(OperationTable& table, const Operation& operation);

namespace detail {

template <class Argument>
constexpr const char* kinds_of() {
    if constexpr (std::is_pointer_v<Argument>) {
        return std::is_const_v<std::remove_pointer_t<Argument>> ? "r" : "w";
    } else if constexpr (std::is_class_v<Argument>) {
        static_assert(std::string_view(Argument::kinds).size() * sizeof(Word) == sizeof(Argument));
        return Argument::kinds;
    } else {
        static_assert(sizeof(Argument) == sizeof(Word));
        return std::is_enum_v<Argument> ? "n" : std::is_integral_v<Argument> ? "i" : "f";
    }
}

template <class Argument>
[[gnu::always_inline]] inline Argument read_argument(const Word* words) {
    if constexpr (std::is_same_v<Argument, Variadic>) {
        return {words};
    } else {
        Argument argument;
        std::memcpy(static_cast<void*>(&argument), words, sizeof argument);
        return argument;
    }
}

template <auto kernel>
struct Adaptor;

template <class... Arguments, void (*kernel)(Arguments...)>
struct Adaptor<kernel> {
    static constexpr const char* kinds[] = {kinds_of<Arguments>()..., nullptr};
    static constexpr auto starts = [] {
        std::array<std::size_t, sizeof...(Arguments) + 1> result{};
        std::size_t next = 0;
        ((result[next + 1] = result[next] + sizeof(Arguments) / sizeof(Word), ++next), ...);
        return result;
    }();
    static_assert(starts.back() <= most_operands);

    static void run([[maybe_unused]] const Word* words) {
        [&]<std::size_t... index>(std::index_sequence<index...>) {
            kernel(read_argument<Arguments>(words + starts[index])...);
        }(std::index_sequence_for<Arguments...>{});
    }
};

}  // namespace detail

template <auto in_float, auto in_double = in_float>
void define(OperationTable& table, const char* name, const char* arguments) {
    using Float = detail::Adaptor<in_float>;
    using Double = detail::Adaptor<in_double>;
    add_operation(table, {name, arguments, Float::kinds, {Float::run, Double::run}});
}

}  // namespace grenade
