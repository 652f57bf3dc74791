// Tissue bitmaps, and placing patches on them.

#ifndef TILECACHE_TISSUE_HPP
#define TILECACHE_TISSUE_HPP

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "detail.hpp"
#include "grid.hpp"
#include "image.hpp"

namespace tilecache {

/// A bitmap that covers a whole slide, from Cache::find_tissue() or Cache::tissue_from_mask().
struct Tissue {
  /// The rows, in the layout of tilecache_tissue.
  std::vector<std::uint8_t> bits;
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  /// The error message if a part of the slide was damaged, and so was counted as background.
  std::optional<std::string> damage{};

  /// The length of each row of `bits`, in bytes.
  std::size_t row_size() const noexcept { return (std::size_t{width} + 7) / 8; }
  /// Whether pixel (x, y) of the bitmap is tissue. False outside the bitmap.
  bool contains(std::uint32_t x, std::uint32_t y) const {
    return x < width && y < height && (bits.at(y * row_size() + x / 8) >> (x % 8) & 1) != 0;
  }
};

namespace detail {

/// The bitmap as a C struct, which points into `tissue`.
inline std::optional<tilecache_tissue> to_c(const std::optional<Tissue>& tissue) {
  if (!tissue) return std::nullopt;
  // The C struct has no length, so the library could not detect a short vector.
  if (tissue->bits.size() != tissue->row_size() * tissue->height) {
    throw_invalid("the number of bytes in Tissue::bits does not match its width and height");
  }
  return tilecache_tissue{tissue->bits.data(), tissue->width, tissue->height};
}

inline Tissue take_tissue(tilecache_picture picture) {
  return {take<std::vector<std::uint8_t>>(picture.pixels), picture.width, picture.height, {}};
}

}  // namespace detail

/// A compressed Tissue, for Placing::draw(). With no bytes, it stands for the whole slide.
struct PackedTissue {
  std::vector<std::uint8_t> bytes;

  /// See tilecache_tissue_pack().
  static PackedTissue of(const std::optional<Tissue>& tissue) {
    auto bitmap = detail::to_c(tissue);
    if (!bitmap) return {};
    return {detail::call_for_bytes(tilecache_tissue_pack, &*bitmap)};
  }
  /// See tilecache_tissue_unpack().
  Tissue unpack() const {
    return detail::take_tissue(
        detail::call<tilecache_picture>(tilecache_tissue_unpack, bytes.data(), bytes.size()));
  }
};

/// The indexes of the samples in a preview of `count` patches. See tilecache_preview_get_samples().
inline std::vector<std::uint32_t> preview_samples(std::uint32_t count) {
  return detail::call_for_values<std::uint32_t>(tilecache_preview_get_samples, count);
}

/// Tints 8-bit RGB pixels by their labels, as a preview does. See tilecache_preview_tint().
inline void tint(std::vector<std::uint8_t>& pixels, const std::vector<std::int64_t>& labels) {
  if (pixels.size() != 3 * labels.size()) detail::throw_invalid("give a label for each pixel");
  check(tilecache_preview_tint(pixels.data(), labels.data(), labels.size()));
}

/// Places patches of one size and resolution on slides: in a grid, or at random. With a Tissue,
/// only patches that cover enough of it are kept. See tilecache_placing.
struct Placing {
  /// The width and height of each patch, in its own pixels.
  std::array<std::uint32_t, 2> size{};
  /// The level of the patches, which is ignored unless `mpp` is zero.
  std::uint32_t level = 0;
  /// The micrometres per pixel of the patches, or zero to use `level`.
  double mpp = 0;
  /// The fraction of a patch that must be tissue.
  double min_tissue = 0.5;
  /// The distance between the patches of a grid, in their own pixels. The default is `size`.
  std::optional<std::array<std::uint32_t, 2>> stride{};
  /// Whether a grid includes patches that extend past the right and bottom edges of the slide.
  bool edges = false;
  /// The named options that the patches will be read with, such as "mpp_tolerance".
  Options more{};

  static Placing at_level(std::array<std::uint32_t, 2> patch_size, std::uint32_t patch_level) {
    return {patch_size, patch_level};
  }
  static Placing at_mpp(std::array<std::uint32_t, 2> patch_size, double patch_mpp) {
    return {patch_size, 0, patch_mpp};
  }

  /// A regular grid of patches, row by row. See tilecache_places_get_grid().
  std::vector<Patch> grid(const Image& slide, const std::optional<Tissue>& tissue = {}) const {
    auto step = stride.value_or(size);
    return place(tilecache_places_get_grid, slide, tissue, step[0], step[1], edges);
  }
  /// `blocks` x `side` x `side` random patches, or none if no patch has enough tissue. See
  /// tilecache_places_get_random().
  std::vector<Patch> random(const Image& slide, const std::optional<Tissue>& tissue,
                            std::uint64_t seed, std::size_t blocks, std::uint32_t side = 1) const {
    return place(tilecache_places_get_random, slide, tissue, seed, blocks, side);
  }
  /// The patches of grid(), in a form that takes little memory. See tilecache_grid_create().
  Grid compact_grid(const Image& slide, const std::optional<Tissue>& tissue = {}) const {
    auto step = stride.value_or(size);
    return Grid(with_c(tissue, [&](const tilecache_placing* placing) {
      return detail::call<tilecache_grid*>(tilecache_grid_create, slide.get(), placing, step[0],
                                           step[1], edges);
    }));
  }
  /// A block of `side` x `side` random patches for each seed. See tilecache_places_draw().
  std::vector<Patch> draw(const Image& slide, const PackedTissue& tissue,
                          const std::vector<std::uint64_t>& seeds, std::uint32_t side = 1) const {
    return draw_with(slide, tissue, seeds, [&](const tilecache_draw* draws, auto placing) {
      return detail::call<tilecache_bytes>(tilecache_places_draw, draws, seeds.size(), placing,
                                           side);
    });
  }
  /// Like draw(), with each patch's centre in `region`. See tilecache_places_draw_centred().
  std::vector<Patch> draw_centred(const Image& slide, const PackedTissue& tissue,
                                  PackedTissue region, const std::vector<std::uint64_t>& seeds,
                                  std::uint32_t side = 1) const {
    std::vector<tilecache_bytes> regions(seeds.size(), {region.bytes.data(), region.bytes.size()});
    return draw_with(slide, tissue, seeds, [&](const tilecache_draw* draws, auto placing) {
      return detail::call<tilecache_bytes>(tilecache_places_draw_centred, draws, regions.data(),
                                           seeds.size(), placing, side);
    });
  }

 private:
  template <class Draw>
  std::vector<Patch> draw_with(const Image& slide, const PackedTissue& tissue,
                               const std::vector<std::uint64_t>& seeds, Draw draw) const {
    std::vector<tilecache_draw> draws;
    for (auto seed : seeds) {
      draws.push_back({slide.get(), tissue.bytes.data(), tissue.bytes.size(), seed});
    }
    return to_patches(slide, with_c({}, [&](const tilecache_placing* placing) {
      return draw(draws.data(), placing);
    }));
  }

  /// Calls `use` with this placing as a C struct.
  template <class Use>
  std::invoke_result_t<Use, const tilecache_placing*> with_c(const std::optional<Tissue>& tissue,
                                                             Use use) const {
    auto bitmap = detail::to_c(tissue);
    auto named = detail::to_c(more);
    tilecache_placing placing{{size[0], size[1]}, level, mpp, bitmap ? &*bitmap : nullptr,
                              min_tissue, named.data(), named.size()};
    return use(&placing);
  }

  template <class Function, class... Arguments>
  std::vector<Patch> place(Function function, const Image& slide,
                           const std::optional<Tissue>& tissue, Arguments... arguments) const {
    return to_patches(slide, with_c(tissue, [&](const tilecache_placing* placing) {
      return detail::call<tilecache_bytes>(function, slide.get(), placing, arguments...);
    }));
  }

  std::vector<Patch> to_patches(const Image& slide, tilecache_bytes pairs) const {
    detail::BytesGuard guard(&pairs, tilecache_bytes_free);
    constexpr std::size_t pair_size = 2 * sizeof(std::int64_t);
    std::vector<Patch> patches(pairs.size / pair_size, Patch{slide, {}, level, 0, mpp});
    for (std::size_t index = 0; index < patches.size(); index++) {
      std::memcpy(patches[index].location.data(), pairs.data + index * pair_size, pair_size);
    }
    return patches;
  }
};

}  // namespace tilecache

#endif  // TILECACHE_TISSUE_HPP
