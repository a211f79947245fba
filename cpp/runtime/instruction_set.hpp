// The builds of the kernels, and which of them this processor can run.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/operation.hpp"

namespace grenade {

class OperationTable : public std::map<std::string, Operation, std::less<>> {};

struct InstructionSet {
    std::string name;
    Size vector_bytes;
    bool bfloat16;
    OperationTable operations;
};

// Widest first. The baseline is always there.
const std::vector<InstructionSet>& instruction_sets();

}  // namespace grenade
