// Runs plans on one batch after another in one call, with the GIL released throughout.
#pragma once

#include <map>

#include "python/plan.hpp"

namespace grenade {

// See grenade/_native.pyi.
class Repeater {
  public:
    void add(Size samples, const py::object& plan, const py::dict& ports, const py::dict& columns,
             const py::dict& inputs, const py::dict& outputs);
    void run(const std::vector<Size>& bounds, Size first, double seconds);

  private:
    // An array with a row for each run, or for each sample, of a port.
    struct Table {
        char *port, *data;
        Size rows, row_bytes;
        std::optional<std::size_t> base;

        char* row(Size number) const { return data + std::min(number, rows - 1) * row_bytes; }
    };

    struct Call {
        const Plan& plan;
        py::tuple owners;
        Frame frame;
        std::vector<Table> columns = {}, inputs = {}, outputs = {};
    };

    std::map<Size, Call> calls_;  // by the number of samples
};

}  // namespace grenade
