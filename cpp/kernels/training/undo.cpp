// Keeps the rows of a lazy table as they were before their first update, so that going back to an
// earlier step costs what the steps since then have touched.
#include "kernels/simd/vector.hpp"
#include "kernels/sparse/prefetch.hpp"
#include "runtime/operation.hpp"

namespace grenade::GRENADE_ISA {
namespace {

// A log is its length (negative while it is off), its length before this step, and then its rows.
constexpr Size header = 2;
constexpr Size lookahead = 16;

// Adds the touched rows that the log lacks. `is_logged` has a bit for each row of the table, and
// `steps` are those of an average, if there is one.
void log_rows(const Size* touched, Size* log, Size* is_logged, const Size* steps,
              Size* kept_steps) {
    Size& length = log[0];
    if (length < 0) return;
    log[1] = length;
    for (Size i = 1; i <= touched[0]; ++i) {
        const Size row = touched[i];
        const Size bit = Size(std::uint64_t{1} << row % 64);
        if (is_logged[row / 64] & bit) continue;
        is_logged[row / 64] |= bit;
        if (steps) kept_steps[length] = steps[row];
        log[header + length++] = row;
    }
}

// Copies the rows that this step has added to the log.
template <class T>
void keep_rows(const Size* log, const T* table, T* kept, Size size) {
    const Size* const rows = log + header;
    for (Size i = log[1], end = log[0]; i < end; ++i) {
        if (i + lookahead < end) prefetch_row(table + rows[i + lookahead] * size, size);
        for_vectors<T>(size, [&](Size at, auto n) {
            store(kept + i * size + at, load(table + rows[i] * size + at, n), n);
        });
    }
}

}  // namespace

void define_undo(OperationTable& table) {
    define<log_rows>(table, "log_rows", "touched log is_logged steps? kept_steps?");
    define<keep_rows<float>, keep_rows<double>>(table, "keep_rows", "log table kept size");
}

}  // namespace grenade::GRENADE_ISA
