#include "python/update_tensors.hpp"

#include <algorithm>
#include <bit>

#include "python/interpreter.hpp"
#include "runtime/update_group.hpp"

namespace grenade {
namespace {

struct Extent {
    const char *begin = nullptr, *end = nullptr;
    bool is_written = false;
    std::size_t index = 0;
};

// Two that overlap, or none. Only gradients may share memory, and only with each other.
Culprits find_overlap(std::vector<Extent>& extents) {
    std::sort(extents.begin(), extents.end(),
              [](const Extent& a, const Extent& b) { return a.begin < b.begin; });
    Extent last_used, last_written;  // those that reach furthest
    for (const Extent& extent : extents) {
        if (extent.begin == extent.end) continue;
        const Extent& rival = extent.is_written ? last_used : last_written;
        if (extent.begin < rival.end) return {rival.index, extent.index};
        if (extent.end > last_used.end) last_used = extent;
        if (extent.is_written && extent.end > last_written.end) last_written = extent;
    }
    return {};
}

// Takes arrays one after another, and notes whether any is unfit.
class Reader {
  public:
    explicit Reader(const py::sequence& arrays) : arrays_(arrays) {}

    bool has_more() const { return next_ < arrays_.size(); }
    bool next_is(const py::dtype& dtype) const { return has_more() && peek(dtype); }
    void start_group() { first_ = nullptr; }
    Size group_count() const { return first_ ? element_count(*first_) : 0; }
    bool all_fit() const { return fit_; }
    Culprits overlap() { return find_overlap(extents_); }

    void* take(const py::dtype& dtype, bool is_written) {
        const RawArray* array = has_more() ? peek(dtype) : nullptr;
        ++next_;
        if (!first_) first_ = array;
        fit_ = fit_ && array &&
               (!is_written || array->flags & py::detail::npy_api::NPY_ARRAY_WRITEABLE_) &&
               std::equal(array->dimensions, array->dimensions + array->nd, first_->dimensions,
                          first_->dimensions + first_->nd);
        if (!fit_) return nullptr;
        extents_.push_back({array->data, array->data + element_count(*array) * dtype.itemsize(),
                            is_written, next_ - 1});
        return array->data;
    }

  private:
    const RawArray* peek(const py::dtype& dtype) const {
        const py::handle array = PyTuple_GET_ITEM(arrays_.ptr(), next_);
        return Py_TYPE(array.ptr()) == py::detail::npy_api::get().PyArray_Type_
                   ? plain_array(array, dtype)
                   : nullptr;
    }

    py::tuple arrays_;  // which keeps them alive
    std::size_t next_ = 0;
    const RawArray* first_ = nullptr;
    bool fit_ = true;
    std::vector<Extent> extents_;
};

}  // namespace

std::optional<Culprits> update_tensors(const InstructionSet& set, std::string_view rule,
                                       Size states, bool mixed, const py::sequence& arrays,
                                       const std::vector<double>& settings, double gradient_scale,
                                       Size step) {
    constexpr int numpy_float16 = 23;
    Reader reader(arrays);
    const py::dtype half(numpy_float16), wide = py::dtype::of<double>();
    const bool is_wide = !mixed && reader.next_is(wide);
    const py::dtype dtype = is_wide ? wide : py::dtype::of<float>();
    std::vector<UpdateGroup> groups;
    while (reader.has_more()) {
        UpdateGroup& group = groups.emplace_back();
        reader.start_group();
        (mixed ? group.rounded_weights : group.weights) = reader.take(mixed ? half : dtype, true);
        const bool is_half = mixed && reader.next_is(half);
        (is_half ? group.half_gradient : group.gradient) =
            reader.take(is_half ? half : dtype, false);
        for (Size i = 0; i < std::min<Size>(states, most_slots); ++i)
            group.slots[i] = reader.take(dtype, true);
        if (mixed) group.weights = reader.take(dtype, true);
        group.count = reader.group_count();
    }
    if (!reader.all_fit() || settings.size() != groups.size() * settings_per_group)
        return Culprits{};
    if (Culprits pair = reader.overlap(); !pair.empty()) return pair;

    const Word words[] = {
        Word(name_of(rule)), Word(groups.data()), Word(settings.data()),
        groups.size(),       Word(step),          std::bit_cast<Word>(gradient_scale)};
    const NativeSection section;
    forbid_interrupts();
    set.operations.at("update_groups").run[is_wide](words);
    return std::nullopt;
}

}  // namespace grenade
