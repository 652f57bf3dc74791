// Grids that take little memory.

#ifndef TILECACHE_GRID_HPP
#define TILECACHE_GRID_HPP

#include <cstdint>
#include <vector>

#include "detail.hpp"
#include "image.hpp"

namespace tilecache {

/// The locations of one slide's grid, from Placing::compact_grid(). See tilecache_grid.
class Grid : public detail::Handle<tilecache_grid, tilecache_grid_close> {
 public:
  using Handle::Handle;

  /// The number of patches, and their checksum. See tilecache_grid_get_info().
  tilecache_grid_info info() const {
    return detail::call<tilecache_grid_info>(tilecache_grid_get_info, get());
  }
  /// `like`, moved to the location of the grid's patch `number`. See tilecache_grid_locate().
  Patch patch(std::uint64_t number, Patch like) const {
    const tilecache_grid* grid = get();
    check(tilecache_grid_locate(&grid, &number, 1, like.location.data()));
    return like;
  }

  /// The serialised grid. See tilecache_grid_save().
  std::vector<std::uint8_t> save() const {
    return detail::call_for_bytes(tilecache_grid_save, get());
  }
  /// The grid that save() serialised. See tilecache_grid_restore().
  static Grid restore(const std::vector<std::uint8_t>& saved) {
    return Grid(detail::call<tilecache_grid*>(tilecache_grid_restore, saved.data(), saved.size()));
  }
};

}  // namespace tilecache

#endif  // TILECACHE_GRID_HPP
