// Shuffling patches so that each stored chunk is decoded about once.

#ifndef TILECACHE_BLOCKS_HPP
#define TILECACHE_BLOCKS_HPP

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "detail.hpp"
#include "image.hpp"

namespace tilecache {

/// A set of patches grouped into blocks of their slides. Blocks keeps only four bytes for each
/// patch, so patches can be added in parts. For a single vector, use shuffle_by_blocks().
class Blocks : public detail::UniqueHandle<tilecache_blocks, tilecache_blocks_close> {
 public:
  struct Order {
    /// The shuffled numbers of the patches, counted from 0 in the order in which they were added.
    std::vector<std::uint32_t> patches;
    /// The value to give the option "in_blocks" when the patches are read in this order.
    bool is_dense;
  };

  Blocks() : UniqueHandle(detail::call<tilecache_blocks*>(tilecache_blocks_create)) {}

  /// Adds patches, with the options that they will be read with. See tilecache_blocks_add().
  void add(const std::vector<Patch>& patches, const ReadOptions& options,
           const Options& more = {}) {
    check(tilecache_blocks_add(get(), detail::to_c(patches).data(), patches.size(), &options,
                               detail::to_c(more).data(), more.size()));
    count_ += patches.size();
  }
  /// A random order in which the blocks in progress occupy `window` bytes of the cache. See
  /// tilecache_blocks_shuffle().
  Order shuffle(std::uint64_t seed, std::uint64_t window) const {
    Order order{std::vector<std::uint32_t>(count_), false};
    order.is_dense = detail::call<bool>(tilecache_blocks_shuffle, get(), seed, window,
                                        order.patches.data(), count_);
    return order;
  }

 private:
  std::size_t count_ = 0;
};

/// Reorders `patches` as Blocks::shuffle() does. Returns the value to give the option "in_blocks".
inline bool shuffle_by_blocks(std::vector<Patch>& patches, const ReadOptions& options,
                              std::uint64_t seed, std::uint64_t window, const Options& more = {}) {
  Blocks blocks;
  blocks.add(patches, options, more);
  Blocks::Order order = blocks.shuffle(seed, window);
  std::vector<Patch> shuffled;
  shuffled.reserve(patches.size());
  for (std::uint32_t number : order.patches) shuffled.push_back(std::move(patches[number]));
  patches = std::move(shuffled);
  return order.is_dense;
}

}  // namespace tilecache

#endif  // TILECACHE_BLOCKS_HPP
