// Stitching a model's outputs into a TIFF.

#ifndef TILECACHE_STITCHER_HPP
#define TILECACHE_STITCHER_HPP

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

#include "transform.hpp"

namespace tilecache {

/// Blends the outputs for overlapping patches. Without finish(), no file is written.
class Stitcher : public detail::UniqueHandle<tilecache_stitcher, tilecache_stitcher_close> {
 public:
  /// `options` are such as `{{"reduce", "argmax"}}`. If `mpp` is zero, `level` gives the
  /// resolution. See tilecache_stitcher_create().
  Stitcher(const Image& slide, const std::string& path, double mpp, const Options& options = {},
           std::uint32_t level = 0)
      : UniqueHandle(detail::call<tilecache_stitcher*>(
            tilecache_stitcher_create, slide.get(), path.c_str(), level, mpp,
            detail::to_c(options).data(), options.size())) {}

  /// Adds `values` of `shape` (channels, height, width) for each of the patches. If `extents` is
  /// empty, each value is one pixel of the output. See tilecache_stitcher_add().
  template <class Sample>
  void add(const std::vector<Patch>& patches, std::array<std::uint32_t, 3> shape,
           const std::vector<Sample>& values,
           const std::vector<std::array<double, 2>>& extents = {}) {
    static_assert(std::is_same_v<Sample, float> || std::is_same_v<Sample, std::uint8_t>);
    if (!extents.empty() && extents.size() != patches.size()) {
      detail::throw_invalid("give an extent for each patch");
    }
    std::vector<std::int64_t> locations;
    for (const Patch& patch : patches) {
      locations.insert(locations.end(), {patch.location[0], patch.location[1]});
    }
    auto type = std::is_same_v<Sample, float> ? TILECACHE_FLOAT32 : TILECACHE_UINT8;
    Layout layout{shape[2], shape[1], shape[0], type, TILECACHE_INTENSITIES, true, 0};
    check(tilecache_stitcher_add(get(), locations.data(),
                                 extents.empty() ? nullptr : extents[0].data(), patches.size(),
                                 &layout, values.data(), values.size() * sizeof(Sample)));
  }

  /// Writes the file. See tilecache_stitcher_finish().
  void finish() { check(tilecache_stitcher_finish(get())); }
};

}  // namespace tilecache

#endif  // TILECACHE_STITCHER_HPP
