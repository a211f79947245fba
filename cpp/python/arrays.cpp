#include "python/arrays.hpp"

#include <deque>

#include "runtime/memory.hpp"
#include "runtime/system.hpp"

namespace grenade {
namespace {

using Numpy = py::detail::npy_api;

constexpr const char* for_arrays = "an array of weights, gradients, optimizer state or results";

// A pure training loop drops and remakes the same few large vectors every step. malloc would hand
// their pages back to the system and fault them in again, so the latest are kept. The GIL guards
// it.
class Recycler {
  public:
    void* take(Size bytes) {
        for (auto block = spare_.rbegin(); block != spare_.rend(); ++block) {
            if (block->bytes != bytes) continue;
            void* data = block->data;
            held_ -= bytes;
            spare_.erase(std::next(block).base());
            return data;
        }
        return allocate(bytes, for_arrays);
    }

    void give(void* data, Size bytes) {
        if (bytes < least_bytes || bytes > most_bytes) return free_aligned(data);
        spare_.push_back({data, bytes});
        for (held_ += bytes; held_ > most_bytes || spare_.size() > 8; spare_.pop_front()) {
            held_ -= spare_.front().bytes;
            free_aligned(spare_.front().data);
        }
    }

  private:
    static constexpr Size least_bytes = 64 << 10, most_bytes = 32 << 20;
    struct Block {
        void* data;
        Size bytes;
    };
    std::deque<Block> spare_;
    Size held_ = 0;
};

Recycler& recycler = *new Recycler;  // arrays may outlive this library's static objects

py::object make_array(int axes, const py::ssize_t* shape, const py::dtype& dtype, void* data) {
    const Numpy& numpy = Numpy::get();
    PyObject* array =
        numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, dtype.inc_ref().ptr(), axes, shape,
                                    nullptr, data, data ? Numpy::NPY_ARRAY_WRITEABLE_ : 0, nullptr);
    if (!array) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(array);
}

}  // namespace

const RawArray* plain_array(py::handle object, const py::dtype& dtype) {
    constexpr int plain = int(py::array::c_style) | Numpy::NPY_ARRAY_ALIGNED_;
    const Numpy& numpy = Numpy::get();
    if (!numpy.PyArray_Check_(object.ptr())) return nullptr;
    const RawArray* array = py::detail::array_proxy(object.ptr());
    const bool same_type =
        array->descr == dtype.ptr() || numpy.PyArray_EquivTypes_(array->descr, dtype.ptr());
    return same_type && (array->flags & plain) == plain ? array : nullptr;
}

Size element_count(const RawArray& array) {
    Size count = 1;
    for (int axis = 0; axis < array.nd; ++axis) count *= array.dimensions[axis];
    return count;
}

py::object new_array(const std::vector<py::ssize_t>& shape, const py::dtype& dtype) {
    return make_array(int(shape.size()), shape.data(), dtype, nullptr);
}

py::object aligned_array(Size count, const py::dtype& dtype) {
    Size bytes = 0;
    if (count < 0 || __builtin_mul_overflow(count, dtype.itemsize(), &bytes))
        throw OutOfMemory(double(count) * double(dtype.itemsize()), for_arrays);
    void* data = recycler.take(bytes);
    auto owner = py::reinterpret_steal<py::object>(PyCapsule_New(data, nullptr, [](PyObject* self) {
        const auto size = reinterpret_cast<std::intptr_t>(PyCapsule_GetContext(self));
        recycler.give(PyCapsule_GetPointer(self, nullptr), size);
    }));
    if (!owner) throw py::error_already_set();
    PyCapsule_SetContext(owner.ptr(), reinterpret_cast<void*>(bytes));
    const py::ssize_t length = count;
    py::object array = make_array(1, &length, dtype, data);
    Numpy::get().PyArray_SetBaseObject_(array.ptr(), owner.release().ptr());
    return array;
}

}  // namespace grenade
