// Images, their patches, and pixels in memory.

#ifndef TILECACHE_IMAGE_HPP
#define TILECACHE_IMAGE_HPP

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "detail.hpp"
#include "options.hpp"

namespace tilecache {

/// The bytes of samples of an image's type, in the machine's byte order.
using Pixels = std::vector<std::uint8_t>;

/// One channel of a slide, by its name or by its number from 0.
class Channel {
 public:
  Channel(std::string name) : name_(std::move(name)) {}
  Channel(const char* name) : name_(name ? name : "") {}
  template <class Number, class = std::enable_if_t<std::is_integral_v<Number>>>
  Channel(Number number) : number_(static_cast<std::uint32_t>(number)) {}

  /// Valid while this channel lives.
  operator tilecache_channel() const { return {name_ ? name_->c_str() : nullptr, number_}; }

 private:
  std::optional<std::string> name_;
  std::uint32_t number_ = 0;
};

/// The shape and type of an array of (height, width, channels) samples.
struct PictureInfo {
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  std::uint32_t channels = 1;
  tilecache_sample_type sample_type = TILECACHE_UINT8;
};

/// An associated image or a preview.
struct Picture : PictureInfo {
  Pixels pixels;
};

struct Patch;

/// An open slide, volume or label mask. An Image works with any Cache, and may outlive the one that
/// opened it.
class Image : public detail::Handle<tilecache_image, tilecache_image_close> {
 public:
  using Handle::Handle;

  /// The size, pixel type and resolution. See tilecache_image_get_info().
  tilecache_image_info info() const {
    return detail::call<tilecache_image_info>(tilecache_image_get_info, get());
  }
  /// The geometry of one level of a slide. See tilecache_image_get_level().
  tilecache_level_info level(std::uint32_t number) const {
    return detail::call<tilecache_level_info>(tilecache_image_get_level, get(), number);
  }
  /// The image's position among the images in its file. See tilecache_image_get_numbers().
  tilecache_image_numbers numbers() const {
    return detail::call<tilecache_image_numbers>(tilecache_image_get_numbers, get());
  }
  /// Problems that did not stop the file from opening. See tilecache_image_get_warnings().
  std::vector<std::string> warnings() const {
    return detail::split(detail::call_for_text(tilecache_image_get_warnings, get()), '\n');
  }

  /// A copy whose level 0 has `mpp` micrometres per pixel. See tilecache_image_override_mpp().
  Image with_mpp(double mpp) const {
    return Image(detail::call<tilecache_image*>(tilecache_image_override_mpp, get(), mpp));
  }
  /// The name of each of a slide's channels. An unnamed channel has an empty one.
  std::vector<std::string> channel_names() const {
    std::vector<std::string> names(info().channels);
    for (std::uint32_t channel = 0; channel < names.size(); ++channel) {
      names[channel] = detail::call_for_text(tilecache_image_get_channel, get(), channel, nullptr);
    }
    return names;
  }
  /// A copy with only these channels, such as {"DAPI", 3}. See tilecache_image_select_channels().
  Image with_channels(const std::vector<Channel>& channels) const {
    std::vector<tilecache_channel> raw(channels.begin(), channels.end());
    return Image(detail::call<tilecache_image*>(tilecache_image_select_channels, get(), raw.data(),
                                                raw.size()));
  }
  /// A braced list of two names would otherwise be taken for a range of characters.
  Image with_channels(std::initializer_list<Channel> channels) const {
    return with_channels(std::vector<Channel>(channels));
  }
  /// This image as a label mask of `slide`. See tilecache_image_pair_mask().
  Image as_mask_of(const Image& slide) const {
    return Image(detail::call<tilecache_image*>(tilecache_image_pair_mask, get(), slide.get()));
  }

  /// The patch of a slide's `level` whose top left corner is (x, y) in level-0 pixels.
  Patch patch(std::int64_t x, std::int64_t y, std::uint32_t level = 0) const noexcept;
  /// A fractional level is a mistake for patch_at_mpp(), so it does not compile.
  template <class Level, class = std::enable_if_t<std::is_floating_point_v<Level>>>
  Patch patch(std::int64_t x, std::int64_t y, Level level) const = delete;
  /// The patch of a slide at (x, y) in level-0 pixels, resized to `mpp` micrometres per pixel.
  Patch patch_at_mpp(std::int64_t x, std::int64_t y, double mpp) const noexcept;
  /// The patch of a volume whose first voxel is (i, j, k). `channel` is for "one_channel" reads.
  Patch volume_patch(std::int64_t i, std::int64_t j, std::int64_t k,
                     std::uint32_t channel = 0) const noexcept;

  /// The size in bytes of a region with all its channels. See tilecache_image_get_patch_size().
  std::size_t patch_size(std::uint32_t width, std::uint32_t height, std::uint32_t depth = 1) const {
    return detail::call<std::size_t>(tilecache_image_get_patch_size, get(), width, height, depth);
  }
  /// The size in bytes of one patch of a batch. See tilecache_image_get_patch_size_with().
  std::size_t patch_size(const ReadOptions& options, const Options& more = {}) const {
    return detail::call<std::size_t>(tilecache_image_get_patch_size_with, get(), &options,
                                     detail::to_c(more).data(), more.size());
  }
  /// The level that a patch of `size` at `mpp` is read from. See tilecache_image_get_stored().
  tilecache_stored stored(double mpp, std::array<std::uint32_t, 2> size,
                          const Options& more = {}) const {
    return detail::call<tilecache_stored>(tilecache_image_get_stored, get(), mpp, size[0], size[1],
                                          detail::to_c(more).data(), more.size());
  }
  /// A hint if "mpp_tolerance" would make reads much faster. See tilecache_image_get_advice().
  std::optional<std::string> advice(double mpp, std::array<std::uint32_t, 2> size) const {
    return detail::unless_empty(
        detail::call_for_text(tilecache_image_get_advice, get(), mpp, size[0], size[1]));
  }

  /// The serialised handle, for another process or host. See tilecache_image_save().
  std::vector<std::uint8_t> save() const {
    return detail::call_for_bytes(tilecache_image_save, get());
  }
  /// The image that save() serialised. See tilecache_image_restore().
  static Image restore(const std::vector<std::uint8_t>& saved) {
    return Image(
        detail::call<tilecache_image*>(tilecache_image_restore, saved.data(), saved.size()));
  }
  /// A hash that copies of the file share. See tilecache_image_get_fingerprint().
  std::uint64_t fingerprint() const {
    return detail::call<std::uint64_t>(tilecache_image_get_fingerprint, get());
  }
  /// Whether the levels are final. See tilecache_image_is_bound() and Cache::bind().
  bool is_bound() const { return detail::call<bool>(tilecache_image_is_bound, get()); }
};

/// The image, location and resolution of one patch, with the fields of tilecache_patch. A Patch
/// keeps its image open.
struct Patch {
  Image image;
  std::array<std::int64_t, 3> location{};
  std::uint32_t level = 0;
  std::uint32_t plane = 0;
  double mpp = 0;
};

inline Patch Image::patch(std::int64_t x, std::int64_t y, std::uint32_t level) const noexcept {
  return {*this, {x, y, 0}, level, 0, 0};
}

inline Patch Image::patch_at_mpp(std::int64_t x, std::int64_t y, double mpp) const noexcept {
  return {*this, {x, y, 0}, 0, 0, mpp};
}

inline Patch Image::volume_patch(std::int64_t i, std::int64_t j, std::int64_t k,
                                 std::uint32_t channel) const noexcept {
  return {*this, {i, j, k}, 0, channel, 0};
}

namespace detail {

/// The patches as a C array, which borrows their images.
inline std::vector<tilecache_patch> to_c(const std::vector<Patch>& patches) {
  std::vector<tilecache_patch> raw;
  raw.reserve(patches.size());
  for (const auto& [image, at, level, plane, mpp] : patches) {
    raw.push_back({image.get(), {at[0], at[1], at[2]}, level, plane, mpp});
  }
  return raw;
}

/// The size in bytes of each patch of a batch. A read fails if the patches differ in size.
inline std::size_t patch_size(const std::vector<Patch>& patches, const ReadOptions& options,
                              const Options& more) {
  return patches.empty() ? 0 : patches.front().image.patch_size(options, more);
}

}  // namespace detail
}  // namespace tilecache

#endif  // TILECACHE_IMAGE_HPP
