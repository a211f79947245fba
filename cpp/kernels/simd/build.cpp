#include "kernels/simd/build.hpp"

#include "kernels/simd/bfloat16.hpp"

namespace grenade::GRENADE_ISA {

// Each file of kernels ends with its own rows of the table.
using Family = void(OperationTable&);
Family define_activation, define_attention, define_attention_backward, define_attention_cache,
    define_batch_norm, define_chain, define_convolution, define_draw, define_dropout, define_guard,
    define_iterated_chain, define_layer_norm, define_loss, define_matmul, define_movement,
    define_own_rows, define_packed, define_packed_convolution, define_pooling, define_quantized,
    define_recurrence, define_reduce, define_repeated, define_rotary, define_running,
    define_scatter, define_sequence, define_small_matrices, define_softmax, define_sort,
    define_sparse, define_stacks, define_sums, define_triangular, define_undo, define_update,
    define_update_bounds, define_update_groups;

Build load_kernels(OperationTable& table) {
    for (Family* define_family : {define_activation,
                                  define_attention,
                                  define_attention_backward,
                                  define_attention_cache,
                                  define_batch_norm,
                                  define_chain,
                                  define_convolution,
                                  define_draw,
                                  define_dropout,
                                  define_guard,
                                  define_iterated_chain,
                                  define_layer_norm,
                                  define_loss,
                                  define_matmul,
                                  define_movement,
                                  define_own_rows,
                                  define_packed,
                                  define_packed_convolution,
                                  define_pooling,
                                  define_quantized,
                                  define_recurrence,
                                  define_reduce,
                                  define_repeated,
                                  define_rotary,
                                  define_running,
                                  define_scatter,
                                  define_sequence,
                                  define_small_matrices,
                                  define_softmax,
                                  define_sort,
                                  define_sparse,
                                  define_stacks,
                                  define_sums,
                                  define_triangular,
                                  define_undo,
                                  define_update,
                                  define_update_bounds,
                                  define_update_groups}) {
        define_family(table);
    }
    return {vector_bytes, has_bfloat16()};
}

}  // namespace grenade::GRENADE_ISA
