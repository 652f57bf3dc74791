// Zero-copy views of tiles.

#ifndef TILECACHE_VIEW_HPP
#define TILECACHE_VIEW_HPP

#include <memory>

#include "detail.hpp"

namespace tilecache {

/// A whole tile, pinned in shared memory while the View, a copy of it or its Info exists. A View
/// may outlive its Cache and its Image. See tilecache_view_open().
class View : public detail::Handle<tilecache_view, tilecache_view_close> {
 public:
  /// A tilecache_view_info that keeps its `data` valid. A plain tilecache_view_info copy does not.
  struct Info : tilecache_view_info {
    std::shared_ptr<const void> owner;
  };

  using Handle::Handle;

  /// The address and size of the pixels. See tilecache_view_get_info().
  Info info() const {
    return {detail::call<tilecache_view_info>(tilecache_view_get_info, get()), object_};
  }
};

}  // namespace tilecache

#endif  // TILECACHE_VIEW_HPP
