#include "python/kernel_call.hpp"

#include <bit>
#include <span>

#include "python/arrays.hpp"
#include "python/fast_function.hpp"
#include "python/interpreter.hpp"
#include "runtime/instruction_set.hpp"

namespace grenade {
namespace {

Word word_for(char kind, py::handle operand) {
    switch (kind) {
        case 'i': {
            const Size number = PyLong_AsLongLong(operand.ptr());
            if (number == -1 && PyErr_Occurred()) throw py::error_already_set();
            return Word(number);
        }
        case 'f':
            return std::bit_cast<Word>(operand.cast<double>());
        case 'n':
            return Word(name_of(operand.cast<std::string>()));
        default:
            if (operand.is_none()) return 0;
            if (!py::isinstance<py::array>(operand)) throw py::type_error("expected an array");
            return reinterpret_cast<Word>(py::detail::array_proxy(operand.ptr())->data);
    }
}

std::vector<Word> words_for(const Operation& operation, std::span<PyObject* const> operands) {
    std::vector<Word> words;
    words.reserve(most_operands);
    auto next = operands.begin();
    for (const char* const* kinds = operation.kinds; *kinds; ++kinds) {
        for (const char* kind = *kinds; *kind; ++kind) {
            if (next == operands.end()) throw py::type_error("too few operands");
            const py::handle operand = *next++;
            if (*kind != '*') {
                words.push_back(word_for(*kind, operand));
                continue;
            }
            for (const py::handle pair : operand.cast<py::list>()) {
                const auto [own_kind, item] = pair.cast<std::pair<char, py::object>>();
                words.push_back(word_for(own_kind, item));
            }
        }
    }
    if (next != operands.end()) throw py::type_error("too many operands");
    return words;
}

void call_kernel(std::span<PyObject* const> arguments) {
    if (arguments.size() < 3) throw py::type_error("expected kernels, an operation and a dtype");
    const auto& set = py::handle(arguments[0]).cast<const InstructionSet&>();
    const auto found = set.operations.find(py::handle(arguments[1]).cast<std::string_view>());
    if (found == set.operations.end()) throw py::value_error("unknown operation");
    const bool wide = py::handle(arguments[2]).cast<py::dtype>().itemsize() == 8;
    const std::vector<Word> words = words_for(found->second, arguments.subspan(3));
    try {
        const NativeSection section;
        forbid_interrupts();  // the kernel may be updating the caller's arrays in place
        found->second.run[wide](words.data());
    } catch (const Failure& failure) {
        raise_failure(failure, "");
    }
}

}  // namespace

py::object make_kernel_caller() {
    return fast_function([](PyObject* const* arguments, Py_ssize_t count) {
        call_kernel({arguments, std::size_t(count)});
        return py::none().release().ptr();
    });
}

}  // namespace grenade
