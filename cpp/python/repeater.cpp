#include "python/repeater.hpp"

#include <chrono>

namespace grenade {

void Repeater::add(Size samples, const py::object& plan, const py::dict& ports,
                   const py::dict& columns, const py::dict& inputs, const py::dict& outputs) {
    const auto& native = plan.cast<const Plan&>();
    const auto tables = [&](const py::dict& arrays, Size rows_in_port) {
        std::vector<Table> found;
        for (const auto [name, rows] : arrays) {
            const auto port = ports[name].cast<py::array>();
            const RawArray* array = plain_array(rows, port.dtype());
            if (!array || port.size() == 0 || element_count(*array) < port.size()) {
                throw py::value_error("no fitting rows for " + std::string(py::str(name)));
            }
            const Size row = port.size() / rows_in_port;
            found.push_back({py::detail::array_proxy(port.ptr())->data, array->data,
                             element_count(*array) / row, row * port.itemsize(),
                             native.base_of(py::str(name))});
        }
        return found;
    };
    Call call{native, py::make_tuple(plan, ports, columns, inputs, outputs), native.bind(ports)};
    call.columns = tables(columns, samples);
    call.inputs = tables(inputs, 1), call.outputs = tables(outputs, 1);
    calls_.emplace(samples, std::move(call));
}

void Repeater::run(const std::vector<Size>& bounds, Size first, double seconds) {
    using Clock = std::chrono::steady_clock;
    const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
    Call* call = nullptr;
    try {
        NativeSection section;
        for (std::size_t i = 0; i + 1 < bounds.size(); ++i) {
            call = &calls_.at(bounds[i + 1] - bounds[i]);
            for (const Table& table : call->columns) {
                if (bounds[i] < 0 || bounds[i + 1] > table.rows) throw std::out_of_range("a batch");
                if (table.base) call->frame.place(*table.base, table.row(bounds[i]));
            }
            for (const Table& table : call->inputs) {
                if (table.base) call->frame.place(*table.base, table.row(first + i));
            }
            allow_interrupts();
            call->plan.run_natively(call->frame);
            for (const Table& table : call->outputs) {
                std::copy_n(table.port, table.row_bytes, table.row(first + i));
            }
            if (Clock::now() > deadline) break;
        }
    } catch (const Failure& failure) {
        call->plan.raise(failure, call->frame);
    }
}

}  // namespace grenade
