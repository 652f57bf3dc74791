// Measuring patches.

#ifndef TILECACHE_MEASURE_HPP
#define TILECACHE_MEASURE_HPP

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "cache.hpp"

namespace tilecache {

/// Each patch's width and height in level-0 pixels. See tilecache_batch_get_extents().
inline std::vector<std::array<double, 2>> extents(const std::vector<Patch>& patches,
                                                  const ReadOptions& options,
                                                  const Options& more = {}) {
  std::vector<std::array<double, 2>> found(patches.size());
  check(tilecache_batch_get_extents(detail::to_c(patches).data(), patches.size(), &options,
                                    detail::to_c(more).data(), more.size(),
                                    found.empty() ? nullptr : found[0].data()));
  return found;
}

/// For each patch of a mask, the number of pixels by label. See tilecache_batch_count_labels().
inline std::vector<std::map<std::int64_t, std::int64_t>> count_labels(
    const Cache& cache, const std::vector<Patch>& patches, const ReadOptions& options,
    const Options& more = {}) {
  auto rows = detail::call_for_values<std::array<std::int64_t, 3>>(
      tilecache_batch_count_labels, cache.get(), detail::to_c(patches).data(), patches.size(),
      &options, detail::to_c(more).data(), more.size());
  std::vector<std::map<std::int64_t, std::int64_t>> counts(patches.size());
  for (auto [patch, label, pixels] : rows) counts[static_cast<std::size_t>(patch)][label] = pixels;
  return counts;
}

}  // namespace tilecache

#endif  // TILECACHE_MEASURE_HPP
