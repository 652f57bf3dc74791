// Transforms, and reading with them.

#ifndef TILECACHE_TRANSFORM_HPP
#define TILECACHE_TRANSFORM_HPP

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "cache.hpp"

namespace tilecache {

/// The shape and type of an image in memory. See tilecache_layout.
using Layout = tilecache_layout;

namespace detail {

/// Resizes `views` to hold `count` images of each layout, and returns them as C buffers.
inline std::vector<tilecache_buffer> make_room(std::vector<Pixels>& views,
                                               const std::vector<Layout>& layouts,
                                               std::size_t count) {
  std::vector<tilecache_buffer> buffers;
  views.resize(layouts.size());
  for (std::size_t at = 0; at < views.size(); at++) {
    views[at].resize(layouts[at].size * count);
    buffers.push_back({views[at].data(), views[at].size()});
  }
  return buffers;
}

}  // namespace detail

/// Steps that augment and normalise an image. Copies share one C object.
class Transform : public detail::Handle<tilecache_transform, tilecache_transform_close> {
 public:
  Transform() = default;
  /// Parses a JSON list of steps. See tilecache_transform_parse().
  explicit Transform(const std::string& json)
      : Handle(detail::call<tilecache_transform*>(tilecache_transform_parse, json.c_str())) {}

  /// The number of views that the transform makes of each input.
  std::size_t view_count() const {
    return detail::call<std::size_t>(tilecache_transform_get_view_count, get());
  }
  /// The layout of each view that apply() gives. See tilecache_transform_get_layouts().
  std::vector<Layout> layouts(std::uint64_t key, const Layout& input,
                              bool channels_first = false) const {
    std::vector<Layout> found(view_count());
    check(tilecache_transform_get_layouts(get(), &key, &input, channels_first, found.data(),
                                          found.size()));
    return found;
  }
  /// The point of the input at each view's centre. See tilecache_transform_get_centres().
  std::vector<std::array<double, 2>> centres(std::uint64_t key, const Layout& input) const {
    std::vector<std::array<double, 2>> found(view_count());
    check(tilecache_transform_get_centres(get(), &key, 1, &input, found[0].data()));
    return found;
  }
  /// The views of an image in memory. See tilecache_transform_apply().
  std::vector<Pixels> apply(std::uint64_t key, const Layout& input, const Pixels& pixels,
                            bool channels_first = false) const {
    std::vector<Pixels> views;
    auto buffers = detail::make_room(views, layouts(key, input, channels_first), 1);
    check(tilecache_transform_apply(get(), key, &input, channels_first, pixels.data(),
                                    pixels.size(), buffers.data(), buffers.size()));
    return views;
  }
};

/// How one output of each sample is made, such as its patch or its mask. See tilecache_output.
struct Output {
  ReadOptions options;
  Options more{};
  /// If this is empty, the patch is the output's only view.
  Transform transform{};

  /// The layout of each view of one patch of `image`. See tilecache_output_get_layouts().
  std::vector<Layout> layouts(const Image& image) const {
    std::vector<Layout> found(transform.get() ? transform.view_count() : 1);
    auto named = detail::to_c(more);
    auto raw = to_c(named);
    check(tilecache_output_get_layouts(&raw, image.get(), found.data(), found.size()));
    return found;
  }

  /// Reads and transforms patches on this thread, with a key for each. Returns each view of all
  /// the patches. See tilecache_output_read().
  std::vector<Pixels> read(const Cache& cache, const std::vector<Patch>& patches,
                           const std::vector<std::uint64_t>& keys,
                           FailureSink failures = {}) const {
    if (keys.size() != patches.size()) detail::throw_invalid("give a key for each patch");
    std::vector<Pixels> views;
    if (patches.empty()) return views;
    auto buffers = detail::make_room(views, layouts(patches[0].image), patches.size());
    auto named = detail::to_c(more);
    auto raw = to_c(named);
    failures.collect(patches.size(), [&](tilecache_status* statuses) {
      return tilecache_output_read(cache.get(), &raw, detail::to_c(patches).data(), keys.data(),
                                   keys.size(), buffers.data(), buffers.size(), statuses);
    });
    return views;
  }

  /// The C struct, which points into `named`, the C form of `more`.
  tilecache_output to_c(const std::vector<tilecache_option>& named) const {
    return {options, named.data(), named.size(), transform.get()};
  }
};

}  // namespace tilecache

#endif  // TILECACHE_TRANSFORM_HPP
