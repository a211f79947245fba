#include "kernels/simd/build.hpp"

#include "kernels/simd/bfloat16.hpp"

namespace grenade::GRENADE_ISA {

// Each file of kernels ends with its own rows of the table.
using Family = void(OperationTable&);
Family define_activation, define_batch_norm, define_convolution, define_dropout, define_guard,
    define_layer_norm, define_loss, define_matmul, define_movement, define_pooling,
    define_recurrence, define_sequence, define_softmax, define_sparse, define_sums, define_update,
    define_update_groups;

Build load_kernels(OperationTable& table) {
    for (Family* define_family :
         {define_activation, define_batch_norm, define_convolution, define_dropout, define_guard,
          define_layer_norm, define_loss, define_matmul, define_movement, define_pooling,
          define_recurrence, define_sequence, define_softmax, define_sparse, define_sums,
          define_update, define_update_groups}) {
        define_family(table);
    }
    return {vector_bytes, has_bfloat16()};
}

}  // namespace grenade::GRENADE_ISA
