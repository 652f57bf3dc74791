// A C++17 wrapper of tilecache.h: objects close themselves, and failures throw tilecache::Error.
// The rules for threads and fork are those of the C calls. `get()` gives an object's C handle, for
// the calls that are not wrapped.

#ifndef TILECACHE_HPP
#define TILECACHE_HPP

#include <array>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "tilecache.h"

namespace tilecache {

using Option = tilecache_option;
using Patch = tilecache_patch;
using ReadOptions = tilecache_read_options;
/// Samples of the image's type, in this machine's byte order.
using Pixels = std::vector<std::uint8_t>;

class Error : public std::runtime_error {
 public:
  explicit Error(tilecache_status status)
      : std::runtime_error(tilecache_error_get()), status_(status) {}
  tilecache_status status() const noexcept { return status_; }

 private:
  tilecache_status status_;
};

inline void check(tilecache_status status) {
  if (status != TILECACHE_OK) throw Error(status);
}

namespace detail {

/// Calls a function whose last argument is its output.
template <class Output, class Function, class... Arguments>
Output call(Function function, Arguments... arguments) {
  Output output{};
  check(function(arguments..., &output));
  return output;
}

inline std::string take(tilecache_bytes bytes) {
  std::unique_ptr<tilecache_bytes, void (*)(tilecache_bytes*)> owner(&bytes, tilecache_bytes_free);
  return std::string(bytes.data, bytes.data + bytes.size);
}

/// Owns a C object. It moves, and does not copy.
template <class Object, void (*close)(Object*)>
class Handle {
 public:
  explicit Handle(Object* object) noexcept : object_(object, close) {}
  Object* get() const noexcept { return object_.get(); }

 private:
  std::unique_ptr<Object, void (*)(Object*)> object_;
};

inline std::size_t patch_size(const tilecache_image* image, const std::uint32_t (&size)[3]) {
  return call<std::size_t>(tilecache_image_get_patch_size, image, size[0], size[1],
                           size[2] ? size[2] : 1);
}

}  // namespace detail

/// A slide or a volume.
class Image : public detail::Handle<tilecache_image, tilecache_image_close> {
 public:
  using Handle::Handle;

  tilecache_image_info info() const {
    return detail::call<tilecache_image_info>(tilecache_image_get_info, get());
  }
  tilecache_image_numbers numbers() const {
    return detail::call<tilecache_image_numbers>(tilecache_image_get_numbers, get());
  }
  tilecache_level_info level(std::uint32_t level) const {
    return detail::call<tilecache_level_info>(tilecache_image_get_level, get(), level);
  }
  Image with_mpp(double mpp) const {
    return Image(detail::call<tilecache_image*>(tilecache_image_override_mpp, get(), mpp));
  }
  Image as_mask_of(const Image& slide) const {
    return Image(detail::call<tilecache_image*>(tilecache_image_pair_mask, get(), slide.get()));
  }
  /// A place in a slide. It is valid while the image lives.
  Patch patch(std::int64_t x, std::int64_t y, std::uint32_t level = 0) const noexcept {
    return Patch{get(), {x, y, 0}, level, 0, 0};
  }
};

/// A tile, pinned in the arena while this lives.
class View : public detail::Handle<tilecache_view, tilecache_view_close> {
 public:
  using Handle::Handle;

  tilecache_view_info info() const {
    return detail::call<tilecache_view_info>(tilecache_view_get_info, get());
  }
};

/// Patches to be shuffled so that each chunk is decoded about once.
class Blocks : public detail::Handle<tilecache_blocks, tilecache_blocks_close> {
 public:
  struct Order {
    std::vector<std::uint32_t> patches;
    /// If so, read them with the option "in_blocks".
    bool is_dense;
  };

  Blocks() : Handle(detail::call<tilecache_blocks*>(tilecache_blocks_create)) {}

  void add(const std::vector<Patch>& patches, const ReadOptions& options,
           const std::vector<Option>& more = {}) {
    check(tilecache_blocks_add(get(), patches.data(), patches.size(), &options, more.data(),
                               more.size()));
    count_ += patches.size();
  }
  Order shuffle(std::uint64_t seed, std::uint64_t window) const {
    Order order{std::vector<std::uint32_t>(count_), false};
    check(tilecache_blocks_shuffle(get(), seed, window, order.patches.data(), count_,
                                   &order.is_dense));
    return order;
  }

 private:
  std::size_t count_ = 0;
};

/// Batches in order, while threads of its own read the next ones.
class Batches : public detail::Handle<tilecache_batches, tilecache_batches_close> {
 public:
  Batches(tilecache_batches* batches, std::size_t patch_size, std::size_t batch_size) noexcept
      : Handle(batches), patch_size_(patch_size), batch_size_(batch_size) {}

  /// Reads the next batch, and returns its number of patches: zero at the end.
  std::size_t next(Pixels& pixels, tilecache_status* statuses = nullptr) {
    pixels.resize(patch_size_ * batch_size_);
    auto count = detail::call<std::size_t>(tilecache_batches_next, get(), pixels.data(),
                                           pixels.size(), statuses);
    pixels.resize(patch_size_ * count);
    return count;
  }

 private:
  std::size_t patch_size_, batch_size_;
};

/// A client of a daemon, or of a cache inside this process.
class Cache : public detail::Handle<tilecache_cache, tilecache_cache_close> {
 public:
  using Handle::Handle;

  static Cache connect(const char* socket = nullptr, double timeout = 0, std::uint32_t flags = 0) {
    return Cache(detail::call<tilecache_cache*>(tilecache_cache_connect, socket, timeout, flags));
  }
  static Cache in_process(std::uint64_t memory = 0, std::uint32_t threads = 0) {
    return Cache(detail::call<tilecache_cache*>(tilecache_cache_start, memory, threads));
  }

  Image open(const std::string& path) const {
    return Image(detail::call<tilecache_image*>(tilecache_image_open, get(), path.c_str()));
  }
  /// For example, `open_with(path, {{"image", "1"}})`.
  Image open_with(const std::string& path, const std::vector<Option>& options) const {
    return Image(detail::call<tilecache_image*>(tilecache_image_open_with, get(), path.c_str(),
                                                options.data(), options.size()));
  }
  std::string property(const Image& image, const std::string& name) const {
    return detail::take(
        detail::call<tilecache_bytes>(tilecache_property_get, get(), image.get(), name.c_str()));
  }
  tilecache_stats stats() const {
    return detail::call<tilecache_stats>(tilecache_stats_get, get());
  }

  /// (height, width, channels)
  Pixels read_region(const Image& slide, std::array<std::int64_t, 2> location, std::uint32_t level,
                     std::array<std::uint32_t, 2> size) const {
    Pixels pixels(detail::patch_size(slide.get(), {size[0], size[1], 1}));
    check(tilecache_region_read(get(), slide.get(), location[0], location[1], level, size[0],
                                size[1], pixels.data(), pixels.size()));
    return pixels;
  }
  /// (channels, i, j, k)
  Pixels read_volume(const Image& volume, std::array<std::int64_t, 3> origin,
                     std::array<std::uint32_t, 3> size) const {
    Pixels pixels(detail::patch_size(volume.get(), {size[0], size[1], size[2]}));
    check(tilecache_volume_read(get(), volume.get(), origin[0], origin[1], origin[2], size[0],
                                size[1], size[2], pixels.data(), pixels.size()));
    return pixels;
  }
  Pixels read_batch(const std::vector<Patch>& patches, const ReadOptions& options,
                    tilecache_status* statuses = nullptr) const {
    return read_batch_with(patches, options, {}, statuses);
  }
  /// For example, `read_batch_with(patches, options, {{"resample", "fast"}})`.
  Pixels read_batch_with(const std::vector<Patch>& patches, const ReadOptions& options,
                         const std::vector<Option>& more,
                         tilecache_status* statuses = nullptr) const {
    Pixels pixels(patch_size(patches, options) * patches.size());
    check(tilecache_batch_read_with(get(), patches.data(), patches.size(), &options, more.data(),
                                    more.size(), pixels.data(), pixels.size(), statuses));
    return pixels;
  }
  std::size_t prefetch(const std::vector<Patch>& patches, const ReadOptions& options) const {
    return prefetch_with(patches, options, {});
  }
  std::size_t prefetch_with(const std::vector<Patch>& patches, const ReadOptions& options,
                            const std::vector<Option>& more) const {
    return detail::call<std::size_t>(tilecache_batch_prefetch_with, get(), patches.data(),
                                     patches.size(), &options, more.data(), more.size());
  }
  Batches batches(const std::vector<Patch>& patches, const ReadOptions& options,
                  std::size_t batch_size) const {
    return batches_with(patches, options, {}, batch_size);
  }
  Batches batches_with(const std::vector<Patch>& patches, const ReadOptions& options,
                       const std::vector<Option>& more, std::size_t batch_size) const {
    auto bytes = patch_size(patches, options);
    auto started =
        detail::call<tilecache_batches*>(tilecache_batches_start_with, get(), patches.data(),
                                         patches.size(), &options, more.data(), more.size(),
                                         batch_size);
    return Batches(started, bytes, batch_size < patches.size() ? batch_size : patches.size());
  }
  View view(const Image& slide, std::uint32_t level, std::uint32_t column, std::uint32_t row,
            std::uint32_t plane = 0) const {
    return View(detail::call<tilecache_view*>(tilecache_view_open, get(), slide.get(), level,
                                              column, row, plane));
  }

 private:
  static std::size_t patch_size(const std::vector<Patch>& patches, const ReadOptions& options) {
    return patches.empty() ? 0 : detail::patch_size(patches[0].image, options.size);
  }
};

}  // namespace tilecache

#endif  // TILECACHE_HPP
