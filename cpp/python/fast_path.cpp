#include "python/fast_path.hpp"

#include "python/fast_function.hpp"

namespace grenade {
namespace {

// Copies `count` numbers, unless one is out of bounds or NaN.
template <class From, class To>
bool copy_within(const char* source, To* target, Size count, std::pair<double, double> bounds) {
    for (Size i = 0; i < count; ++i) {
        const From value = reinterpret_cast<const From*>(source)[i];
        if (!(double(value) >= bounds.first && double(value) <= bounds.second)) return false;
        target[i] = To(value);
    }
    return true;
}

// A port whose array is new on every call.
struct Changing {
    Changing(const Plan& plan, const py::dict& ports, const py::str& name)
        : base(plan.base_of(name)), is_absent(!ports.contains(name)) {
        if (is_absent) return;
        // The example is taken out, as the caller's data is not ours to keep alive.
        const auto example = ports.attr("pop")(name).cast<py::array>();
        shape.assign(example.shape(), example.shape() + example.ndim());
        dtype = example.dtype();
        is_ours = !example.owndata();
    }

    bool accept(py::handle candidate, Frame& frame) const {
        if (is_absent) return candidate.is_none();
        const char* data = bounds ? checked_copy(candidate) : fitting(candidate, dtype);
        if (data && base) frame.place(*base, data);
        return data != nullptr;
    }

    bool has_shape(const RawArray& array) const {
        if (may_be_shorter) return array.nd == 1 && array.dimensions[0] <= shape[0];
        return std::equal(shape.begin(), shape.end(), array.dimensions,
                          array.dimensions + array.nd);
    }

    const char* fitting(py::handle candidate, const py::dtype& wanted) const {
        const RawArray* array = plain_array(candidate, wanted);
        const bool fits = array && has_shape(*array);
        const bool is_subclass =
            Py_TYPE(candidate.ptr()) != py::detail::npy_api::get().PyArray_Type_;
        return fits && !(is_subclass && py::hasattr(candidate, "_mask")) ? array->data : nullptr;
    }

    // Values that the kernels trust are copied, so that no other thread can change them once they
    // are checked. The copy converts them too.
    const char* checked_copy(py::handle candidate) const {
        const RawArray& own = *py::detail::array_proxy(copy.ptr());
        const auto from = [&]<class From, class To>(From, To* target) {
            const char* source = fitting(candidate, py::dtype::of<From>());
            if (!source) return false;
            const Size count = element_count(*py::detail::array_proxy(candidate.ptr()));
            return copy_within<From>(source, target, count, *bounds);
        };
        const auto into = [&]<class To>(To* target) {
            const bool is_copied =
                from(std::int64_t{}, target) || from(std::int32_t{}, target) ||
                (std::is_floating_point_v<To> && (from(double{}, target) || from(float{}, target)));
            return is_copied ? own.data : nullptr;
        };
        if (dtype.kind() == 'i') return into(reinterpret_cast<Size*>(own.data));
        if (dtype.itemsize() == 4) return into(reinterpret_cast<float*>(own.data));
        return into(reinterpret_cast<double*>(own.data));
    }

    // Results for the caller own their memory; the library's own vectors are aligned instead.
    py::object make(Frame& frame) const {
        py::object array =
            is_ours && shape.size() == 1 ? aligned_array(shape[0], dtype) : new_array(shape, dtype);
        if (base) frame.place(*base, py::detail::array_proxy(array.ptr())->data);
        return array;
    }

    std::optional<std::size_t> base;
    bool is_absent, is_ours = false, may_be_shorter = false;
    std::vector<py::ssize_t> shape;
    py::dtype dtype;
    std::optional<std::pair<double, double>> bounds;
    py::object copy;
};

struct FastPath {
    py::object owner;
    const Plan& plan;
    py::dict ports;
    Frame frame;
    py::object tag, otherwise;
    std::vector<Changing> inputs = {};
    std::vector<Changing> outputs = {};
    const double* loss = nullptr;
    bool busy = false;

    PyObject* operator()(PyObject* const* arguments, Py_ssize_t count) {
        // A second thread takes the long way, which needs no frame of ours.
        if (!busy && accepts(arguments, count)) return run().release().ptr();
        return PyObject_Vectorcall(otherwise.ptr(), arguments, count, nullptr);
    }

    bool accepts(PyObject* const* arguments, std::size_t count) {
        for (std::size_t i = 0; i < inputs.size(); ++i) {
            if (!inputs[i].accept(i < count ? arguments[i] : Py_None, frame)) return false;
        }
        return true;
    }

    py::object run() {
        struct Busy {
            bool& flag;
            ~Busy() { flag = false; }
        } const until_done{busy = true};
        if (loss) {
            plan.execute(frame, ports);
            return py::float_(*loss);
        }
        py::tuple result(outputs.size() + !tag.is_none());
        if (!tag.is_none()) result[outputs.size()] = tag;
        for (std::size_t i = 0; i < outputs.size(); ++i) {
            PyTuple_SET_ITEM(result.ptr(), i, outputs[i].make(frame).release().ptr());
        }
        plan.execute(frame, ports);
        return result;
    }
};

}  // namespace

py::object make_fast_path(const py::object& plan, const py::dict& ports, const py::tuple& inputs,
                          const py::tuple& outputs, const py::dict& bounds, const py::list& shorter,
                          const py::object& tag, const py::object& otherwise) {
    const auto& native = plan.cast<const Plan&>();
    const py::dict own = ports.attr("copy")();
    FastPath fast_path{plan, native, own, native.bind(own), tag, otherwise};
    for (const py::handle name : inputs) {
        Changing& input = fast_path.inputs.emplace_back(native, own, py::str(name));
        if (input.is_absent || !bounds.contains(name)) continue;
        input.bounds = bounds[name].cast<std::pair<double, double>>();
        input.may_be_shorter = shorter.contains(name);
        input.copy = new_array(input.shape, input.dtype);
    }
    for (const py::handle name : outputs)
        fast_path.outputs.emplace_back(native, own, py::str(name));
    if (outputs.empty())
        fast_path.loss = static_cast<const double*>(own["loss"].cast<py::array>().data());
    return fast_function(std::move(fast_path));
}

}  // namespace grenade
