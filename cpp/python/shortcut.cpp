#include "python/shortcut.hpp"

#include "python/fast_function.hpp"

namespace grenade {
namespace {

// A port whose array is new on every call.
struct Changing {
    Changing(const Plan& plan, const py::dict& ports, const py::str& name)
        : base(plan.base_of(name)) {
        // The example is taken out, as the caller's data is not ours to keep alive.
        const auto example = ports.attr("pop")(name).cast<py::array>();
        shape.assign(example.shape(), example.shape() + example.ndim());
        dtype = example.dtype();
        is_ours = !example.owndata();
    }

    bool accept(py::handle candidate, Frame& frame) const {
        const RawArray* array = plain_array(candidate, dtype);
        if (!array || !std::equal(shape.begin(), shape.end(), array->dimensions,
                                  array->dimensions + array->nd)) {
            return false;
        }
        if (base) frame.place(*base, array->data);
        return true;
    }

    // Results for the caller own their memory; the library's own vectors are aligned instead.
    py::object make(Frame& frame) const {
        py::object array =
            is_ours && shape.size() == 1 ? aligned_array(shape[0], dtype) : new_array(shape, dtype);
        if (base) frame.place(*base, py::detail::array_proxy(array.ptr())->data);
        return array;
    }

    std::optional<std::size_t> base;
    bool is_ours;
    std::vector<py::ssize_t> shape;
    py::dtype dtype;
};

struct Shortcut {
    py::object owner;
    const Plan& plan;
    py::dict ports;
    Frame frame;
    std::vector<Changing> inputs = {};
    std::vector<Changing> outputs = {};
    const double* loss = nullptr;
    bool busy = false;

    PyObject* operator()(PyObject* const* arguments, Py_ssize_t count) {
        try {
            return run(arguments, count).release().ptr();
        } catch (py::error_already_set& error) {
            error.restore();
        } catch (const std::bad_alloc&) {
            PyErr_NoMemory();
        } catch (const std::exception& error) {
            PyErr_SetString(PyExc_RuntimeError, error.what());
        }
        return nullptr;
    }

    py::object run(PyObject* const* arguments, std::size_t count) {
        // A second thread takes the long way, which needs no frame of ours.
        if (busy || count != inputs.size()) return py::none();
        for (std::size_t i = 0; i < count; ++i) {
            if (!inputs[i].accept(arguments[i], frame)) return py::none();
        }
        struct Busy {
            bool& flag;
            ~Busy() { flag = false; }
        } const until_done{busy = true};
        if (loss) {
            plan.execute(frame, ports);
            return py::float_(*loss);
        }
        py::tuple result(outputs.size());
        for (std::size_t i = 0; i < outputs.size(); ++i) {
            PyTuple_SET_ITEM(result.ptr(), i, outputs[i].make(frame).release().ptr());
        }
        plan.execute(frame, ports);
        return result;
    }
};

}  // namespace

py::object make_shortcut(const py::object& plan, const py::dict& ports, Size batch, Size steps,
                         const py::sequence& inputs, const py::sequence& outputs) {
    const auto& native = plan.cast<const Plan&>();
    const py::dict own = ports.attr("copy")();
    Shortcut shortcut{plan, native, own, native.bind(own, batch, steps, 0)};
    for (const py::handle name : inputs) shortcut.inputs.emplace_back(native, own, py::str(name));
    for (const py::handle name : outputs) shortcut.outputs.emplace_back(native, own, py::str(name));
    if (outputs.empty())
        shortcut.loss = static_cast<const double*>(own["loss"].cast<py::array>().data());
    return fast_function(std::move(shortcut));
}

}  // namespace grenade
