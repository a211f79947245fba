// The recurrent cells, as formulas on one vector of units.
//
// A cell has a `carried` state, which the recurrent weights multiply, and may have a `memory`
// beside it. Its gates get `in`, the product with the input, and `back`, the product with the
// carried state. `forward` returns the output and fills `saved` for `backward`.
//
// `backward` is given the gradients of the new states. It leaves in their place those of the old
// states, less the part that flows through the recurrent weights.
#pragma once

#include "kernels/simd/math.hpp"

namespace grenade::GRENADE_ISA {

template <class V>
struct CellState {
    V carried, memory;
};

struct LstmCell {
    static constexpr int gates = 4, recurrent_gates = 4, saved_values = 6;

    template <class V>
    static INLINE V forward(const V* in, const V* back, CellState<V>& state, V* saved) {
        const V input = saved[0] = sigmoid(in[0] + back[0]);
        const V forget = saved[1] = sigmoid(in[1] + back[1]);
        const V candidate = saved[2] = tanh(in[2] + back[2]);
        const V output = saved[3] = sigmoid(in[3] + back[3]);
        saved[4] = state.memory;
        state.memory = forget * state.memory + input * candidate;
        return state.carried = output * (saved[5] = tanh(state.memory));
    }

    template <class V>
    static INLINE void backward(const V* saved, V, V dy, CellState<V>& d, V* din, V* dback) {
        const V input = saved[0], forget = saved[1], candidate = saved[2], output = saved[3];
        const V old_memory = saved[4], squashed = saved[5];
        const V dhidden = dy + d.carried;
        const V dmemory = d.memory + dhidden * output * (1 - squashed * squashed);
        din[0] = dback[0] = dmemory * candidate * input * (1 - input);
        din[1] = dback[1] = dmemory * old_memory * forget * (1 - forget);
        din[2] = dback[2] = dmemory * input * (1 - candidate * candidate);
        din[3] = dback[3] = dhidden * squashed * output * (1 - output);
        d = {V{}, dmemory * forget};
    }
};

// Grenade's LSTM: the gates look at the old cell, and the output is not squashed.
struct PeepholeCell {
    static constexpr int gates = 4, recurrent_gates = 3, saved_values = 4;

    template <class V>
    static INLINE V forward(const V* in, const V* back, CellState<V>& state, V* saved) {
        const V forget = saved[0] = sigmoid(in[0] + back[0]);
        const V input = saved[1] = sigmoid(in[1] + back[1]);
        const V output = saved[2] = sigmoid(in[2] + back[2]);
        const V candidate = saved[3] = tanh(in[3]);
        state.carried = forget * state.carried + input * candidate;
        return output * state.carried;
    }

    template <class V>
    static INLINE void backward(const V* saved, V old_cell, V dy, CellState<V>& d, V* din,
                                V* dback) {
        const V forget = saved[0], input = saved[1], output = saved[2], candidate = saved[3];
        const V cell = forget * old_cell + input * candidate;
        const V dcell = d.carried + dy * output;
        din[0] = dback[0] = dcell * old_cell * forget * (1 - forget);
        din[1] = dback[1] = dcell * candidate * input * (1 - input);
        din[2] = dback[2] = dy * cell * output * (1 - output);
        din[3] = dcell * input * (1 - candidate * candidate);
        d.carried = dcell * forget;
    }
};

struct GruCell {
    static constexpr int gates = 3, recurrent_gates = 3, saved_values = 4;

    template <class V>
    static INLINE V forward(const V* in, const V* back, CellState<V>& state, V* saved) {
        const V reset = saved[0] = sigmoid(in[0] + back[0]);
        const V update = saved[1] = sigmoid(in[1] + back[1]);
        const V candidate = saved[2] = tanh(in[2] + reset * back[2]);
        saved[3] = back[2];
        return state.carried = candidate + update * (state.carried - candidate);
    }

    template <class V>
    static INLINE void backward(const V* saved, V old_hidden, V dy, CellState<V>& d, V* din,
                                V* dback) {
        const V reset = saved[0], update = saved[1], candidate = saved[2], recalled = saved[3];
        const V dhidden = dy + d.carried;
        din[2] = dhidden * (1 - update) * (1 - candidate * candidate);
        dback[2] = din[2] * reset;
        din[1] = dback[1] = dhidden * (old_hidden - candidate) * update * (1 - update);
        din[0] = dback[0] = din[2] * recalled * reset * (1 - reset);
        d.carried = dhidden * update;
    }
};

template <Name activation>
struct BasicCell {
    static constexpr int gates = 1, recurrent_gates = 1, saved_values = 1;

    template <class V>
    static INLINE V forward(const V* in, const V* back, CellState<V>& state, V* saved) {
        V hidden = in[0] + back[0];
        if constexpr (activation == "tanh"_name) hidden = tanh(hidden);
        if constexpr (activation == "relu"_name) hidden = at_least(hidden, V{});
        return state.carried = saved[0] = hidden;
    }

    template <class V>
    static INLINE void backward(const V* saved, V, V dy, CellState<V>& d, V* din, V* dback) {
        V dhidden = dy + d.carried;
        if constexpr (activation == "tanh"_name) dhidden *= 1 - saved[0] * saved[0];
        if constexpr (activation == "relu"_name) dhidden = saved[0] <= 0 ? V{} : dhidden;
        din[0] = dback[0] = dhidden;
        d.carried = V{};
    }
};

template <class Use>
void with_cell(Name cell, const Use& use) {
    switch (cell) {
        case "lstm"_name:
            return use(LstmCell{});
        case "peephole"_name:
            return use(PeepholeCell{});
        case "gru"_name:
            return use(GruCell{});
        case "tanh"_name:
            return use(BasicCell<"tanh"_name>{});
        case "relu"_name:
            return use(BasicCell<"relu"_name>{});
        case "linear"_name:
            return use(BasicCell<"linear"_name>{});
        default:
            fail_unknown("recurrent cell");
    }
}

}  // namespace grenade::GRENADE_ISA
