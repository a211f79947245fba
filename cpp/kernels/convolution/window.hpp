// The geometry of a window that slides over an image, and the patches that the work is cut into.
#pragma once

#include <algorithm>

#include "runtime/common.hpp"

namespace grenade::GRENADE_ISA {

// The values of i in `range` for which start + i * step lies in [0, limit).
inline Range inside(Range range, Size start, Size step, Size limit) {
    const auto steps_to = [&](Size place) {
        const Size distance = std::max<Size>(place - start, 0);
        return step == 1 ? distance : ceil_divide(distance, step);
    };
    const Size begin = std::clamp(steps_to(0), range.begin, range.end);
    return {begin, std::clamp(steps_to(limit), begin, range.end)};
}

// Tap t of output o reads input o * stride + t * dilation - padding, or zero if there is none.
struct Axis {
    Size inputs, outputs, taps, stride, dilation, padding;

    Size input(Size output, Size tap) const { return output * stride + tap * dilation - padding; }
    // How many inputs, padding included, lie under this many neighbouring outputs.
    Size span(Size count) const { return (count - 1) * stride + (taps - 1) * dilation + 1; }
    Range taps_inside(Size output) const {
        return inside({0, taps}, input(output, 0), dilation, inputs);
    }
    Range outputs_inside(Range range, Size tap) const {
        return inside(range, input(0, tap), stride, inputs);
    }
};

struct Window {
    static constexpr const char* kinds = "iiiiiiiiiiii";
    Axis rows, columns;

    Size inputs() const { return rows.inputs * columns.inputs; }
    Size outputs() const { return rows.outputs * columns.outputs; }
    Size taps() const { return rows.taps * columns.taps; }
};

// Whole rows of the output, or a part of one row: its pixels are contiguous either way.
struct Patch {
    Range rows, columns;
    Size first_pixel;
    Size pixels() const { return rows.size() * columns.size(); }
};

// Cuts the output into nearly equal patches of at most `most_pixels`.
class Patches {
  public:
    Patches(const Window& window, Size most_pixels)
        : rows_(window.rows.outputs),
          columns_(window.columns.outputs),
          across_(ceil_divide(columns_, most_pixels)),
          down_(ceil_divide(rows_, std::max<Size>(most_pixels / columns_, 1))),
          height_(ceil_divide(rows_, down_)),
          length_(ceil_divide(columns_, across_)) {}

    Size count() const { return down_ * across_; }
    Size height() const { return height_; }
    Size length() const { return length_; }

    Patch operator[](Size index) const {
        const Size row = index / across_ * height_, column = index % across_ * length_;
        return {{row, std::min(row + height_, rows_)},
                {column, std::min(column + length_, columns_)},
                row * columns_ + column};
    }

  private:
    Size rows_, columns_, across_, down_, height_, length_;
};

}  // namespace grenade::GRENADE_ISA
