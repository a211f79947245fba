// Runs a chain a block at a time, so that what its steps pass on stays in the L1 cache. Blocks are
// flat whatever the shape, so a short last axis leaves no lane idle.
#include "kernels/chain/functions.hpp"
#include "kernels/chain/shuffles.hpp"
#include "kernels/chain/transfer.hpp"
#include "runtime/interrupt.hpp"
#include "runtime/memory.hpp"
#include "runtime/pool.hpp"

namespace grenade::GRENADE_ISA::chain {
namespace {

// How the shape is cut into blocks: into bands along one axis, at each place of the axes before it.
template <class T>
struct Blocks {
    explicit Blocks(const Code& code) : axis(code.rank - 1) {
        constexpr Size least_bytes = vectors_at_a_time * vector_bytes;
        const Size share = chain_bytes / std::max<Size>(code.registers - code.constants, 1);
        const Size most =
            std::clamp(share / least_bytes * least_bytes, least_bytes, chain_register_bytes) /
            sizeof(T);
        while (axis > 0 && row_size * code.sizes[axis] <= most) row_size *= code.sizes[axis--];
        rows = code.sizes[axis];
        if (rows * row_size > most) {
            // A block of whole vectors can be used where it lies.
            const Size multiple = width<T> / std::min(row_size & -row_size, width<T>);
            rows = most / row_size;
            if (rows >= multiple) rows &= -multiple;
            bands = ceil_divide(code.sizes[axis], rows);
        }
        count = bands;
        for (Size i = 0; i < axis; ++i) count *= code.sizes[i];
    }

    Size size() const { return rows * row_size; }

    Size axis, row_size = 1, rows, bands = 1, count;
};

// One thread's registers. That of an array whose blocks are contiguous points into the array.
template <class T>
class Interpreter {
  public:
    Interpreter(const Code& code, const Blocks<T>& blocks)
        : code_(code),
          blocks_(blocks),
          // The extra line takes a gather's excess, and keeps registers off each other's cache
          // sets.
          pitch_(round_up(blocks.size(), line) + line),
          memory_(code.constants * constant_size<T> + (code.registers - code.constants) * pitch_) {
        for (Size i = 0; i < code.constants; ++i) {
            registers_[i] = {memory_ + i * constant_size<T>, 0};
            fill_constant(code.constant(i), registers_[i].data);
        }
        for (Size i = code.constants; i < code.registers; ++i) registers_[i] = {home(i), -1};
        for (Size i = 0; i < code.inputs + code.outputs; ++i)
            uses_[i] = {is_dense(i), is_usable_in_place(i), 0, 0, nullptr};
        for (Size i = 0; i < code.steps; ++i)
            functions_[i] = function_named<T>(code.step(i).function);
        only_gathers_ = code.steps == 0 && code.inputs == 1 && code.outputs == 1 &&
                        !uses_[0].dense && is_dense(1, true);
    }

    void run(Size begin, Size end) {
        const Size elements = (end - begin) * blocks_.size(), arrays = code_.inputs + code_.outputs;
        if (elements < least_shuffled) return run_blocks(begin, end);
        const Workspace<Shuffles<T>> shuffles(arrays);
        const Box box{blocks_.axis, blocks_.rows, code_.rank, code_.sizes};
        for (Size i = 0; i < arrays; ++i) {
            const Array& array = code_.array(i);
            const bool moves = !uses_[i].dense && array.type == code_.type;
            if (moves && shuffles[i].plan(array, box, elements, i < code_.inputs)) {
                uses_[i].shuffles = shuffles + i;
            }
        }
        run_blocks(begin, end);
    }

  private:
    static constexpr Size line = cache_line / sizeof(T), least_shuffled = 32 * width<T>;

    struct Use {
        bool dense, in_place;
        Size held_offset, held_rows;  // the box that an input's register was last filled from
        const Shuffles<T>* shuffles;
    };

    void run_blocks(Size begin, Size end) {
        Size place[most_axes];
        const Size axis = blocks_.axis;
        place[axis] = begin % blocks_.bands * blocks_.rows;
        for (Size i = axis - 1, rest = begin / blocks_.bands; i >= 0; rest /= code_.sizes[i--]) {
            place[i] = rest % code_.sizes[i];
        }
        for (Size block = begin; block < end; ++block) {
            if (block > begin) poll_interrupt(code_.cycles * blocks_.size() / width<T>);
            // A gather's excess must fall on a whole block that this thread is still to write.
            if (!(only_gathers_ && block + 2 < end && gather_block(place))) run_block(place);
            place[axis] += blocks_.rows;
            for (Size i = axis; i > 0 && place[i] >= code_.sizes[i]; --i)
                place[i] = 0, ++place[i - 1];
        }
    }

    T* home(Size number) const {
        return memory_ + code_.constants * constant_size<T> + (number - code_.constants) * pitch_;
    }

    // Whether it is laid out as a register is: in each block, or else throughout.
    bool is_dense(Size number, bool throughout = false) const {
        const Array& array = code_.array(number);
        const Size first = throughout ? 0 : blocks_.axis;
        for (Size i = code_.rank - 1, dense = 1; i >= first; dense *= code_.sizes[i--]) {
            const Size size = i == first && !throughout ? blocks_.rows : code_.sizes[i];
            if (size > 1 && array.strides()[i] != dense) return false;
        }
        return array.type == code_.type;
    }

    bool is_usable_in_place(Size number) const {
        const Array& array = code_.array(number);
        if (!is_dense(number)) return false;
        // Only a step can write an output in place, and an input that is overwritten is copied
        // first.
        if (number >= code_.inputs) return array.in_register >= code_.constants + code_.inputs;
        for (Size i = 0; i < code_.outputs; ++i) {
            if (code_.array(code_.inputs + i).address == array.address) return false;
        }
        return true;
    }

    Box box_at(const Size* place) const {
        const Size axis = blocks_.axis;
        return {axis, std::min(blocks_.rows, code_.sizes[axis] - place[axis]), code_.rank,
                code_.sizes};
    }

    Size offset_at(const Size* place, const Array& array) const {
        Size offset = 0;
        for (Size k = 0; k <= blocks_.axis; ++k) offset += place[k] * array.strides()[k];
        return offset;
    }

    // Straight into the output, unless the input's register has what is wanted already.
    bool gather_block(const Size* place) const {
        const Array &input = code_.array(0), &output = code_.array(1);
        const Size offset = offset_at(place, input);
        if (offset == uses_[0].held_offset) return false;
        T* const target = static_cast<T*>(output.address) + offset_at(place, output);
        gather_into(target, input, uses_[0].shuffles, offset, box_at(place));
        return true;
    }

    void run_block(const Size* place) {
        const Size axis = blocks_.axis, arrays = code_.inputs + code_.outputs;
        const Box box = box_at(place);
        const Size count = box.rows * blocks_.row_size, padded = round_up(count, width<T>);
        Size offsets[most_arrays];
        for (Size i = 0; i < arrays; ++i) {
            const Array& array = code_.array(i);
            const Size offset = offsets[i] = offset_at(place, array);
            T*& data = registers_[array.in_register].data;
            if (uses_[i].in_place) {
                data = count == padded ? static_cast<T*>(array.address) + offset
                                       : home(array.in_register);
                if (count == padded) continue;
            }
            if (i < code_.inputs) fetch(array, uses_[i], offset, box, data);
        }
        for (Size i = 0; i < code_.steps; ++i) functions_[i](code_.step(i), registers_, padded);
        for (Size i = code_.inputs; i < arrays; ++i) {
            const Array& array = code_.array(i);
            const T* data = registers_[array.in_register].data;
            if (uses_[i].dense) {
                T* target = static_cast<T*>(array.address) + offsets[i];
                if (target != data) copy(data, target, count);
            } else {
                const Shuffles<T>* shuffles = uses_[i].shuffles;
                T* const target = static_cast<T*>(array.address) + (shuffles ? offsets[i] : 0);
                const Size done = shuffles ? shuffles->scatter(data, target, box.rows) : 0;
                if (done == box.rows) continue;
                scatter(data + done * blocks_.row_size, array,
                        offsets[i] + done * array.strides()[axis], box.less(done));
            }
        }
    }

    // An input that is broadcast along the bands is gathered only once.
    void fetch(const Array& array, Use& use, Size offset, const Box& box, T* data) {
        if (use.dense) {
            const T* source = static_cast<const T*>(array.address) + offset;
            for_vectors<T>(box.rows * blocks_.row_size,
                           [=](Size i, auto n) INLINED { store(data + i, load(source + i, n)); });
        } else if (offset != use.held_offset || box.rows > use.held_rows) {
            use.held_offset = offset, use.held_rows = box.rows;
            gather_into(data, array, use.shuffles, offset, box);
        }
    }

    void gather_into(T* target, const Array& array, const Shuffles<T>* shuffles, Size offset,
                     const Box& box) const {
        const T* source = static_cast<const T*>(array.address) + (shuffles ? offset : 0);
        const Size done = shuffles ? shuffles->gather(source, target, box.rows) : 0;
        if (done == box.rows) return;
        gather(array, offset + done * array.strides()[box.axis], box.less(done),
               target + done * blocks_.row_size);
    }

    const Code& code_;
    const Blocks<T>& blocks_;
    Size pitch_;
    bool only_gathers_;
    Workspace<T> memory_;
    Register<T> registers_[most_registers];
    Use uses_[most_arrays];
    Function<T> functions_[most_arrays + most_steps];
};

void run_chain(Variadic words) {
    const Code code(words.words);
    if (std::find(code.sizes, code.sizes + code.rank, 0) != code.sizes + code.rank) return;
    with_type(code.type, [&]<class T>(T) {
        const Blocks<T> blocks(code);
        parallel_for(blocks.count, code.cycles * ceil_divide(blocks.size(), width<T>),
                     [&](Size begin, Size end) { Interpreter<T>(code, blocks).run(begin, end); });
    });
}

}  // namespace
}  // namespace grenade::GRENADE_ISA::chain

namespace grenade::GRENADE_ISA {

void define_chain(OperationTable& table) { define<chain::run_chain>(table, "chain", "code"); }

}  // namespace grenade::GRENADE_ISA
