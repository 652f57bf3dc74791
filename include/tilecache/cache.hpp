// The connection to a daemon, and every call that needs one.

#ifndef TILECACHE_CACHE_HPP
#define TILECACHE_CACHE_HPP

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "batches.hpp"
#include "detail.hpp"
#include "image.hpp"
#include "masks.hpp"
#include "options.hpp"
#include "tissue.hpp"
#include "view.hpp"

namespace tilecache {

/// The version of the library. TILECACHE_VERSION is that of the headers.
inline std::string version() { return tilecache_version_get(); }

/// The number of CPUs that this process may use. See tilecache_cpus_count().
inline std::size_t count_cpus() { return tilecache_cpus_count(); }

/// Undoes OpenMP's binding for the calling thread. See tilecache_thread_unbind().
inline void unbind_thread() { tilecache_thread_unbind(); }

/// Converts a size such as "4GiB" to bytes. See tilecache_size_parse().
inline std::uint64_t parse_size(const std::string& size) {
  return detail::call<std::uint64_t>(tilecache_size_parse, size.c_str());
}

/// A connection to a daemon, which is either a separate process or runs inside this one.
class Cache : public detail::Handle<tilecache_cache, tilecache_cache_close> {
 public:
  using Handle::Handle;

  // ---- Connecting ----

  /// Connects to a daemon, and starts one if none is running. See tilecache_cache_connect().
  static Cache connect(const char* address = nullptr, double timeout = 0, std::uint32_t flags = 0) {
    return Cache(detail::call<tilecache_cache*>(tilecache_cache_connect, address, timeout, flags));
  }
  static Cache connect(const std::string& address, double timeout = 0, std::uint32_t flags = 0) {
    return connect(address.c_str(), timeout, flags);
  }
  /// Starts a daemon in this process, with a budget of `memory` bytes. The daemon stops when no
  /// Cache or Batches uses it any more. See tilecache_cache_start().
  static Cache in_process(std::uint64_t memory = 0, std::uint32_t threads = 0) {
    return Cache(detail::call<tilecache_cache*>(tilecache_cache_start, memory, threads));
  }
  /// The daemon's address, as connect() takes it. See tilecache_cache_get_socket().
  std::string socket() const { return detail::call_for_text(tilecache_cache_get_socket, get()); }
  /// A warning if the daemon's settings differ from those that the environment asks for. See
  /// tilecache_cache_get_warning().
  std::optional<std::string> warning() const {
    return detail::unless_empty(detail::call_for_text(tilecache_cache_get_warning, get()));
  }

  // ---- Opening images ----

  /// Opens a slide or a volume by its path or URL. See tilecache_image_open().
  Image open(const std::string& path) const {
    return Image(detail::call<tilecache_image*>(tilecache_image_open, get(), path.c_str()));
  }
  /// Opens a file with options, as in `open(path, {{"image", 1}})`. See
  /// tilecache_image_open_with().
  Image open(const std::string& path, const Options& options) const {
    return Image(detail::call<tilecache_image*>(tilecache_image_open_with, get(), path.c_str(),
                                                detail::to_c(options).data(), options.size()));
  }
  /// Opens files concurrently. Throws the error of the first path that fails, with its index.
  std::vector<Image> open_many(const std::vector<std::string>& paths,
                               const Options& options = {}) const {
    Failures failures;
    auto opened = open_many(paths, options, failures);
    if (!failures.empty()) throw failures.front();
    std::vector<Image> images;
    for (auto& image : opened) images.push_back(std::move(*image));
    return images;
  }
  /// Opens files concurrently. A path that fails gives nullopt, and an entry in `failures`. See
  /// tilecache_image_open_many().
  std::vector<std::optional<Image>> open_many(const std::vector<std::string>& paths,
                                              const Options& options, Failures& failures) const {
    std::vector<const char*> names;
    for (const std::string& path : paths) names.push_back(path.c_str());
    std::vector<tilecache_image*> raw(paths.size());
    // Closes the images that have no owner yet, if an allocation throws.
    auto close_all = [](auto* all) { for (auto* image : *all) tilecache_image_close(image); };
    std::unique_ptr<decltype(raw), decltype(close_all)> guard(&raw, close_all);
    FailureSink(failures).collect(paths.size(), [&](tilecache_status* statuses) {
      return tilecache_image_open_many(get(), names.data(), names.size(),
                                       detail::to_c(options).data(), options.size(), raw.data(),
                                       statuses);
    });
    std::vector<std::optional<Image>> images;
    for (auto& image : raw) images.push_back(detail::unless_null(std::exchange(image, nullptr)));
    return images;
  }
  /// Makes final the levels of an image that another release saved. See tilecache_image_bind().
  void bind(const Image& image) const { check(tilecache_image_bind(get(), image.get())); }

  // ---- Metadata and associated images ----

  /// The text of one property. Throws if the image lacks it. See tilecache_property_get().
  std::string property(const Image& image, const std::string& name) const {
    return detail::call_for_text(tilecache_property_get, get(), image.get(), name.c_str());
  }
  /// All properties and the names of the associated images. See tilecache_metadata_get_json().
  std::string metadata_json(const Image& image) const {
    return detail::call_for_text(tilecache_metadata_get_json, get(), image.get());
  }
  /// The image's ICC colour profile, if it has one. See tilecache_icc_profile_read().
  std::optional<std::vector<std::uint8_t>> icc_profile(const Image& image) const {
    return detail::unless_empty(
        detail::call_for_bytes(tilecache_icc_profile_read, get(), image.get()));
  }
  /// Decodes an associated image, such as "label" or "macro". See tilecache_associated_read().
  Picture read_associated(const Image& image, const std::string& name) const {
    return read_picture(tilecache_associated_read, image, name.c_str());
  }
  PictureInfo read_associated(const Image& image, const std::string& name, void* buffer,
                              std::size_t buffer_size) const {
    return copy_to(read_associated(image, name), buffer, buffer_size);
  }
  /// The whole slide, downscaled to fit in `size`. See tilecache_thumbnail_read().
  Picture thumbnail(const Image& slide, std::array<std::uint32_t, 2> size = {512, 512}) const {
    return read_picture(tilecache_thumbnail_read, slide, size[0], size[1]);
  }
  PictureInfo thumbnail(const Image& slide, std::array<std::uint32_t, 2> size, void* buffer,
                        std::size_t buffer_size) const {
    return copy_to(thumbnail(slide, size), buffer, buffer_size);
  }

  // ---- Reading one region ----

  /// Reads a region of a slide as (height, width, channels). `location` is (x, y) in level-0
  /// pixels, and `size` is (width, height) in pixels of `level`. See tilecache_region_read().
  Pixels read_region(const Image& slide, std::array<std::int64_t, 2> location, std::uint32_t level,
                     std::array<std::uint32_t, 2> size) const {
    Pixels pixels(slide.patch_size(size[0], size[1]));
    read_region(slide, location, level, size, pixels.data(), pixels.size());
    return pixels;
  }
  void read_region(const Image& slide, std::array<std::int64_t, 2> location, std::uint32_t level,
                   std::array<std::uint32_t, 2> size, void* buffer, std::size_t buffer_size) const {
    check(tilecache_region_read(get(), slide.get(), location[0], location[1], level, size[0],
                                size[1], buffer, buffer_size));
  }
  /// Like read_region(), but gives OpenSlide's pixels as RGBA. See tilecache_region_read_rgba().
  Pixels read_rgba(const Image& slide, std::array<std::int64_t, 2> location, std::uint32_t level,
                   std::array<std::uint32_t, 2> size) const {
    // Asking for the stored size rejects a region that is too large, before it is allocated.
    if (size[0] > 0 && size[1] > 0) slide.patch_size(size[0], size[1]);
    Pixels pixels(std::size_t{4} * size[0] * size[1]);
    read_rgba(slide, location, level, size, pixels.data(), pixels.size());
    return pixels;
  }
  void read_rgba(const Image& slide, std::array<std::int64_t, 2> location, std::uint32_t level,
                 std::array<std::uint32_t, 2> size, void* buffer, std::size_t buffer_size) const {
    check(tilecache_region_read_rgba(get(), slide.get(), location[0], location[1], level, size[0],
                                     size[1], buffer, buffer_size));
  }
  /// Reads a box of a volume as (channels, i, j, k). See tilecache_volume_read().
  Pixels read_volume(const Image& volume, std::array<std::int64_t, 3> origin,
                     std::array<std::uint32_t, 3> size) const {
    Pixels pixels(volume.patch_size(size[0], size[1], size[2]));
    read_volume(volume, origin, size, pixels.data(), pixels.size());
    return pixels;
  }
  void read_volume(const Image& volume, std::array<std::int64_t, 3> origin,
                   std::array<std::uint32_t, 3> size, void* buffer, std::size_t buffer_size) const {
    check(tilecache_volume_read(get(), volume.get(), origin[0], origin[1], origin[2], size[0],
                                size[1], size[2], buffer, buffer_size));
  }
  /// A zero-copy view of one tile of a slide. See tilecache_view_open().
  View view(const Image& slide, std::uint32_t level, std::uint32_t column, std::uint32_t row,
            std::uint32_t plane = 0) const {
    return View(detail::call<tilecache_view*>(tilecache_view_open, get(), slide.get(), level,
                                              column, row, plane));
  }

  // ---- Reading batches ----

  /// Reads patches back to back. A patch that fails because of its file throws an Error with the
  /// patch's index. To have such a patch filled and reported instead, set ReadOptions::fill_errors
  /// and also pass `failures` or `statuses`. See tilecache_batch_read().
  Pixels read_batch(const std::vector<Patch>& patches, const ReadOptions& options,
                    tilecache_status* statuses = nullptr) const {
    return read_batch(patches, options, Options(), statuses);
  }
  Pixels read_batch(const std::vector<Patch>& patches, const ReadOptions& options,
                    Failures& failures) const {
    return read_batch(patches, options, Options(), failures);
  }
  // A template, so that `{}` means no named options and never a null buffer.
  template <class Pointer, std::enable_if_t<std::is_convertible_v<Pointer, void*>, int> = 0>
  void read_batch(const std::vector<Patch>& patches, const ReadOptions& options, Pointer buffer,
                  std::size_t buffer_size, FailureSink failures = {}) const {
    read_batch(patches, options, Options(), buffer, buffer_size, failures);
  }
  /// Reads patches with named options, such as `{{"resample", "fast"}}`. See
  /// tilecache_batch_read_with().
  Pixels read_batch(const std::vector<Patch>& patches, const ReadOptions& options,
                    const Options& more, FailureSink failures = {}) const {
    Pixels pixels(detail::patch_size(patches, options, more) * patches.size());
    read_batch(patches, options, more, pixels.data(), pixels.size(), failures);
    return pixels;
  }
  void read_batch(const std::vector<Patch>& patches, const ReadOptions& options,
                  const Options& more, void* buffer, std::size_t buffer_size,
                  FailureSink failures = {}) const {
    // The library tells which patch failed only if it is asked to fill errors.
    ReadOptions filling = options;
    Failures thrown;
    if (!options.fill_errors && !failures) {
      filling.fill_errors = true;
      failures = thrown;
    }
    auto raw = detail::to_c(patches);
    failures.collect(raw.size(), [&](tilecache_status* statuses) {
      if (more.empty()) {
        return tilecache_batch_read(get(), raw.data(), raw.size(), &filling, buffer, buffer_size,
                                    statuses);
      }
      return tilecache_batch_read_with(get(), raw.data(), raw.size(), &filling,
                                       detail::to_c(more).data(), more.size(), buffer, buffer_size,
                                       statuses);
    });
    if (!thrown.empty()) throw thrown.front();
  }

  /// Asks the daemon to decode patches at low priority, and returns how many it accepted. See
  /// tilecache_batch_prefetch().
  std::size_t prefetch(const std::vector<Patch>& patches, const ReadOptions& options) const {
    return detail::call<std::size_t>(tilecache_batch_prefetch, get(), detail::to_c(patches).data(),
                                     patches.size(), &options);
  }
  std::size_t prefetch(const std::vector<Patch>& patches, const ReadOptions& options,
                       const Options& more) const {
    return detail::call<std::size_t>(tilecache_batch_prefetch_with, get(),
                                     detail::to_c(patches).data(), patches.size(), &options,
                                     detail::to_c(more).data(), more.size());
  }

  /// An iterator over the patches in batches of `batch_size`. See tilecache_batches_start().
  Batches batches(const std::vector<Patch>& patches, const ReadOptions& options,
                  std::size_t batch_size) const {
    return start_batches(tilecache_batches_start, patches, options, {}, batch_size, batch_size);
  }
  Batches batches(const std::vector<Patch>& patches, const ReadOptions& options,
                  const Options& more, std::size_t batch_size) const {
    return start_batches(tilecache_batches_start_with, patches, options, more, batch_size,
                         detail::to_c(more).data(), more.size(), batch_size);
  }
  /// An iterator over batches of the given `sizes`, which must add up to the number of patches. See
  /// tilecache_batches_start_sized().
  Batches batches(const std::vector<Patch>& patches, const ReadOptions& options,
                  const Options& more, const std::vector<std::size_t>& sizes) const {
    std::size_t largest = sizes.empty() ? 0 : *std::max_element(sizes.begin(), sizes.end());
    return start_batches(tilecache_batches_start_sized, patches, options, more, largest,
                         detail::to_c(more).data(), more.size(), sizes.data(), sizes.size());
  }
  // Without this overload, the lists `{n}` and `{}` would convert to a `batch_size`.
  Batches batches(const std::vector<Patch>& patches, const ReadOptions& options,
                  const Options& more, std::initializer_list<std::size_t> sizes) const {
    return batches(patches, options, more, std::vector<std::size_t>(sizes));
  }

  // ---- Tissue and masks ----

  /// Detects tissue on a thumbnail that fits in `size`. See tilecache_tissue_find(), and
  /// tilecache_tissue_find_with() for the options.
  Tissue find_tissue(const Image& slide, std::array<std::uint32_t, 2> size = {1024, 1024},
                     const Options& options = {}) const {
    tilecache_bytes damage{};
    detail::BytesGuard guard(&damage, tilecache_bytes_free);
    tilecache_picture bitmap{};
    check(options.empty()
              ? tilecache_tissue_find(get(), slide.get(), size[0], size[1], &damage, &bitmap)
              : tilecache_tissue_find_with(get(), slide.get(), size[0], size[1],
                                           detail::to_c(options).data(), options.size(), &damage,
                                           &bitmap));
    Tissue tissue = detail::take_tissue(bitmap);
    if (damage.size > 0) tissue.damage.emplace(damage.data, damage.data + damage.size);
    return tissue;
  }
  /// Treats every label of a mask but zero as tissue. See tilecache_tissue_from_mask().
  Tissue tissue_from_mask(const Image& mask,
                          std::array<std::uint32_t, 2> size = {1024, 1024}) const {
    return detail::take_tissue(detail::call<tilecache_picture>(tilecache_tissue_from_mask, get(),
                                                               mask.get(), size[0], size[1]));
  }
  /// A coarse map of where a mask has `label`. See tilecache_tissue_from_label().
  Tissue tissue_from_label(const Image& mask, std::int64_t label,
                           std::array<std::uint32_t, 2> size = {2048, 2048}) const {
    return detail::take_tissue(detail::call<tilecache_picture>(
        tilecache_tissue_from_label, get(), mask.get(), label, size[0], size[1]));
  }
  /// An RGB picture of a slide with its tissue, mask and patches. See tilecache_preview_draw().
  Picture preview(const Image& slide, const std::optional<Tissue>& tissue,
                  const std::optional<Image>& mask, const std::vector<Patch>& patches,
                  const ReadOptions& options, const Options& more = {}) const {
    auto bitmap = detail::to_c(tissue);
    auto raw = detail::call<tilecache_picture>(
        tilecache_preview_draw, get(), slide.get(), bitmap ? &*bitmap : nullptr,
        mask ? mask->get() : nullptr, detail::to_c(patches).data(), patches.size(), &options,
        detail::to_c(more).data(), more.size());
    return {{raw.width, raw.height, 3, TILECACHE_UINT8}, detail::take<Pixels>(raw.pixels)};
  }
  PictureInfo preview(const Image& slide, const std::optional<Tissue>& tissue,
                      const std::optional<Image>& mask, const std::vector<Patch>& patches,
                      const ReadOptions& options, const Options& more, void* buffer,
                      std::size_t buffer_size) const {
    return copy_to(preview(slide, tissue, mask, patches, options, more), buffer, buffer_size);
  }
  /// A mask of `slide` from an annotation file. `classes` must cover every class in the file; if it
  /// is empty, all shapes get label 1. See tilecache_mask_from_annotations().
  Image mask_from_annotations(const Image& slide, const std::string& path,
                              const std::vector<Class>& classes = {},
                              const std::optional<Point>& offset = {}) const {
    std::vector<tilecache_class> raw;
    for (const auto& [name, label] : classes) {
      raw.push_back({name ? name->c_str() : nullptr, label.value_or(0), !label});
    }
    return Image(detail::call<tilecache_image*>(
        tilecache_mask_from_annotations, get(), slide.get(), path.c_str(),
        raw.empty() ? nullptr : raw.data(), raw.size(), offset ? offset->data() : nullptr));
  }
  /// A single-channel mask from an RGB mask whose pixels are all grey or pure red, or nullopt for
  /// any other mask. See tilecache_mask_merge_channels().
  std::optional<Image> merge_channels(const Image& mask) const {
    return detail::unless_null(
        detail::call<tilecache_image*>(tilecache_mask_merge_channels, get(), mask.get()));
  }

  // ---- Statistics ----

  /// The daemon's main counters. See tilecache_stats_get().
  tilecache_stats stats() const {
    return detail::call<tilecache_stats>(tilecache_stats_get, get());
  }
  /// All of the daemon's counters, as a JSON object. See tilecache_stats_get_json().
  std::string stats_json() const { return detail::call_for_text(tilecache_stats_get_json, get()); }

 private:
  /// Calls one of the tilecache_batches_start functions. `arguments` are those after the options.
  template <class Function, class... Arguments>
  Batches start_batches(Function start, const std::vector<Patch>& patches,
                        const ReadOptions& options, const Options& more, std::size_t max_batch_size,
                        Arguments... arguments) const {
    std::size_t patch_size = detail::patch_size(patches, options, more);
    auto resources = std::make_shared<Batches::Resources>();
    resources->cache = object_;
    auto* started = detail::call<tilecache_batches*>(start, get(), detail::to_c(patches).data(),
                                                     patches.size(), &options, arguments...);
    return {started, std::move(resources), patch_size, std::min(max_batch_size, patches.size())};
  }

  template <class Function, class... Arguments>
  Picture read_picture(Function read, const Image& image, Arguments... arguments) const {
    auto raw = detail::call<tilecache_associated>(read, get(), image.get(), arguments...);
    return {{raw.width, raw.height, raw.channels, raw.sample_type},
            detail::take<Pixels>(raw.pixels)};
  }

  static PictureInfo copy_to(const Picture& picture, void* buffer, std::size_t buffer_size) {
    if (!buffer || buffer_size < picture.pixels.size()) {
      detail::throw_invalid("the buffer is null or too small: the picture needs " +
                            std::to_string(picture.pixels.size()) + " bytes");
    }
    std::copy(picture.pixels.begin(), picture.pixels.end(), static_cast<std::uint8_t*>(buffer));
    return picture;
  }
};

}  // namespace tilecache

#endif  // TILECACHE_CACHE_HPP
