#include "runtime/memory.hpp"

#include <atomic>
#include <cstdio>
#include <iterator>
#include <memory>
#include <vector>

#include "runtime/system.hpp"

namespace grenade {
namespace {

#if defined(GRENADE_SANITIZE)
constexpr Size most_retained_bytes = 0;  // exact blocks let the sanitizer see an overrun
#else
constexpr Size most_retained_bytes = 512 << 20;  // by each thread
#endif

std::atomic<Size> allocations{0};

struct Blocks {
    struct Block {
        void* data = nullptr;
        Size bytes = 0;
    };
    std::vector<Block> by_depth;
    std::size_t depth = 0;
    Size bytes = 0;

    void release(Block& block) {
        free_aligned(block.data);
        bytes -= block.bytes;
        block = {};
    }
    ~Blocks() {
        for (Block& block : by_depth) release(block);
    }
};

thread_local Blocks* thread_blocks = nullptr;
const ThreadExit thread_exit([](void* blocks) { delete static_cast<Blocks*>(blocks); });

[[gnu::noinline]] Blocks& first_blocks() {
    auto blocks = std::make_unique<Blocks>();
    if (!thread_exit.give(blocks.get())) throw std::bad_alloc();
    return *(thread_blocks = blocks.release());
}

}  // namespace

OutOfMemory::OutOfMemory(double bytes, const char* purpose) {
    constexpr const char* units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    std::size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < std::size(units); ++unit) bytes /= 1024;
    std::snprintf(message_, sizeof message_, "out of memory: could not allocate %.4g %s for %s",
                  bytes, units[unit], purpose);
}

void* allocate(Size bytes, const char* purpose) {
    allocations.fetch_add(1, std::memory_order_relaxed);
    void* data = allocate_aligned(bytes);
    if (!data) throw OutOfMemory(double(bytes), purpose);
    return data;
}

Size allocation_count() { return allocations.load(std::memory_order_relaxed); }

void* borrow_workspace(Size bytes) {
    Blocks& blocks = thread_blocks ? *thread_blocks : first_blocks();
    if (blocks.depth == blocks.by_depth.size()) blocks.by_depth.emplace_back();
    Blocks::Block& block = blocks.by_depth[blocks.depth];
    if (block.bytes < bytes) {
        blocks.release(block);
        block = {allocate(bytes, for_scratch), bytes};
        blocks.bytes += bytes;
    }
    ++blocks.depth;
    return block.data;
}

void return_workspace() {
    Blocks& blocks = *thread_blocks;
    Blocks::Block& block = blocks.by_depth[--blocks.depth];
    // Outer blocks are the large ones, so the small inner ones survive an oversized call.
    const bool to_blame = blocks.depth == 0 || block.bytes > most_retained_bytes / 16;
    if (blocks.bytes > most_retained_bytes && to_blame) blocks.release(block);
}

}  // namespace grenade
