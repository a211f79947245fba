// Everything under kernels/ is compiled once for each instruction set, into a namespace of that
// name. This is the only way in, and it may be called only if the processor has that set.
#pragma once

#include "runtime/operation.hpp"

namespace grenade {

struct Build {
    Size vector_bytes;
    bool bfloat16;
};

namespace baseline {
Build load_kernels(OperationTable& table);
}
namespace avx2 {
Build load_kernels(OperationTable& table);
}
namespace avx512 {
Build load_kernels(OperationTable& table);
}

}  // namespace grenade
