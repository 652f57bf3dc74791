// Label masks that need no cache. Image::as_mask_of() and Cache make the other kinds.

#ifndef TILECACHE_MASKS_HPP
#define TILECACHE_MASKS_HPP

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "detail.hpp"
#include "image.hpp"

namespace tilecache {

/// An (x, y) in level-0 pixels.
using Point = std::array<double, 2>;

/// A closed polygon outline, with the fields of tilecache_ring.
struct Ring {
  std::vector<Point> points;
  std::int32_t label = 1;
  /// Consecutive rings with the same number form one shape.
  std::uint32_t shape = 0;
  bool is_hole = false;
};

/// Maps one class of annotations to a label, for Cache::mask_from_annotations().
struct Class {
  Class() = default;
  Class(std::optional<std::string> text, std::optional<std::int32_t> value)
      : name(std::move(text)), label(value) {}
  /// As in C, a null name means the shapes that have no class.
  Class(const char* text, std::optional<std::int32_t> value) : label(value) {
    if (text) name = text;
  }

  /// The class's name in the annotation file, or nullopt for shapes that have no class.
  std::optional<std::string> name;
  /// The pixel value for shapes of the class, or nullopt to leave them out.
  std::optional<std::int32_t> label;
};

namespace detail {

inline std::optional<Image> unless_null(tilecache_image* image) {
  if (!image) return std::nullopt;
  return Image(image);
}

}  // namespace detail

/// A mask of `slide` that is drawn from polygons. `name` identifies the mask in error messages. See
/// tilecache_mask_from_rings().
inline Image mask_from_rings(const Image& slide, const std::string& name,
                             const std::vector<Ring>& rings) {
  static_assert(sizeof(Point) == 2 * sizeof(double), "C takes the points as one array");
  std::vector<tilecache_ring> raw;
  for (const auto& [points, label, shape, is_hole] : rings) {
    const double* coordinates = points.empty() ? nullptr : points.front().data();
    raw.push_back({coordinates, points.size(), label, shape, is_hole});
  }
  return Image(detail::call<tilecache_image*>(tilecache_mask_from_rings, slide.get(), name.c_str(),
                                              raw.data(), raw.size()));
}

/// A mask of `slide` that holds a copy of `size` bytes of samples, whose shape is `info`. See
/// tilecache_mask_from_pixels().
inline Image mask_from_pixels(const Image& slide, const std::string& name, const void* pixels,
                              std::size_t size, const PictureInfo& info) {
  return Image(detail::call<tilecache_image*>(tilecache_mask_from_pixels, slide.get(), name.c_str(),
                                              pixels, size, info.width, info.height, info.channels,
                                              static_cast<std::uint32_t>(info.sample_type)));
}

/// A mask of `slide` from a PNG file. See tilecache_mask_from_png().
inline Image mask_from_png(const Image& slide, const std::string& path) {
  return Image(detail::call<tilecache_image*>(tilecache_mask_from_png, slide.get(), path.c_str()));
}

/// A copy of a mask with another sample type, or nullopt if a label would change or the mask was
/// not made from pixels or a PNG file. See tilecache_mask_convert().
inline std::optional<Image> convert_mask(const Image& mask, tilecache_sample_type sample_type) {
  return detail::unless_null(detail::call<tilecache_image*>(
      tilecache_mask_convert, mask.get(), static_cast<std::uint32_t>(sample_type)));
}

}  // namespace tilecache

#endif  // TILECACHE_MASKS_HPP
