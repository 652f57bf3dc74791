// Random orders of more patches than fit in memory.

#ifndef TILECACHE_ORDER_HPP
#define TILECACHE_ORDER_HPP

#include <cstdint>
#include <cstring>
#include <vector>

#include "blocks.hpp"
#include "detail.hpp"
#include "grid.hpp"

namespace tilecache {

/// The numbers at these `positions` of a random order of `length`. See tilecache_permute().
inline std::vector<std::uint64_t> permute(std::uint64_t length, std::uint64_t key,
                                          std::vector<std::uint64_t> positions) {
  check(tilecache_permute(length, key, positions.data(), positions.size()));
  return positions;
}

/// The blocks of a set of patches, from which each epoch's order is computed a round at a time.
class BlockIndex : public detail::Handle<tilecache_block_index, tilecache_block_index_close> {
 public:
  struct Round {
    std::vector<std::uint64_t> patches;
    /// The value to give the option "in_blocks" when these patches are read.
    bool is_dense;
  };

  BlockIndex() = default;
  /// See tilecache_block_index_from_blocks().
  explicit BlockIndex(const Blocks& blocks)
      : Handle(detail::call<tilecache_block_index*>(tilecache_block_index_from_blocks,
                                                    blocks.get())) {}
  /// `patches` has one patch of each grid. See tilecache_block_index_from_grids().
  BlockIndex(const std::vector<Grid>& grids, const std::vector<Patch>& patches,
             const ReadOptions& options, const Options& more = {})
      : Handle(from_grids(grids, patches, options, more)) {}

  /// The patches of `order` from position `start` to the end of that round, or none at the end of
  /// the share. See tilecache_block_index_get_round().
  Round round(const tilecache_block_order& order, std::uint64_t start) const {
    Round found{{}, false};
    auto bytes = detail::call_for_bytes(tilecache_block_index_get_round, get(), &order, start,
                                        &found.is_dense);
    found.patches.resize(bytes.size() / sizeof(std::uint64_t));
    if (!bytes.empty()) std::memcpy(found.patches.data(), bytes.data(), bytes.size());
    return found;
  }

 private:
  static tilecache_block_index* from_grids(const std::vector<Grid>& grids,
                                           const std::vector<Patch>& patches,
                                           const ReadOptions& options, const Options& more) {
    if (grids.size() != patches.size()) detail::throw_invalid("give one patch for each grid");
    std::vector<const tilecache_grid*> raw;
    for (const Grid& grid : grids) raw.push_back(grid.get());
    return detail::call<tilecache_block_index*>(tilecache_block_index_from_grids, raw.data(),
                                                detail::to_c(patches).data(), raw.size(), &options,
                                                detail::to_c(more).data(), more.size());
  }
};

}  // namespace tilecache

#endif  // TILECACHE_ORDER_HPP
