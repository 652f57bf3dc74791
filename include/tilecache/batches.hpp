// Iterating over batches.

#ifndef TILECACHE_BATCHES_HPP
#define TILECACHE_BATCHES_HPP

#include <cstddef>
#include <deque>
#include <memory>
#include <utility>

#include "detail.hpp"
#include "image.hpp"

namespace tilecache {

class Cache;

/// An iterator over batches, whose background threads read ahead. Cache::batches() creates one.
/// Get the batches either with next(), or without a copy with wanted(), lend() and take_back().
///
/// A patch that cannot be read fails its whole batch, with no Error::index(), and the next call
/// tries that batch again. To find and pass over such patches, set ReadOptions::fill_errors.
class Batches : public detail::UniqueHandle<tilecache_batches, tilecache_batches_close> {
 public:
  Batches() = default;

  /// The size in bytes of one patch.
  std::size_t patch_size() const noexcept { return patch_size_; }
  /// The number of patches in the largest batch.
  std::size_t max_batch_size() const noexcept { return max_batch_size_; }

  /// Replaces `pixels` with the next batch, and returns its number of patches, or zero at the end.
  /// A failure leaves `pixels` empty. See tilecache_batches_next().
  std::size_t next(Pixels& pixels, FailureSink failures = {}) try {
    pixels.resize(patch_size_ * max_batch_size_);
    std::size_t count = next(pixels.data(), pixels.size(), failures);
    pixels.resize(patch_size_ * count);
    return count;
  } catch (...) {
    pixels.clear();
    throw;
  }
  std::size_t next(void* buffer, std::size_t buffer_size, FailureSink failures = {}) {
    std::size_t count = 0;
    failures.collect(max_batch_size_, [&](tilecache_status* statuses) {
      return tilecache_batches_next(get(), buffer, buffer_size, statuses, &count);
    });
    return count;
  }

  /// The number of patches that the next lent buffer must hold, or zero if no buffer is needed for
  /// now. See tilecache_batches_get_wanted().
  std::size_t wanted() const {
    return detail::call<std::size_t>(tilecache_batches_get_wanted, get());
  }
  /// Lends a vector for a coming batch, resized to fit. The iterator owns the vector until
  /// take_back() returns it, so an exception cannot free it while a thread is writing.
  void lend(Pixels buffer = {}) {
    std::size_t count = wanted();
    if (count == 0) detail::throw_invalid("the iterator wants no buffer: check wanted() first");
    buffer.resize(patch_size_ * count);
    void* data = buffer.data();
    lend(data, patch_size_ * count, std::move(buffer));
  }
  /// Lends your own memory, which must stay valid until take_back() has succeeded for its batch or
  /// the iterator is destroyed. See tilecache_batches_lend().
  void lend(void* buffer, std::size_t buffer_size) { lend(buffer, buffer_size, {}); }

  /// Waits until the oldest lent buffer holds its batch, and returns the number of patches, or zero
  /// at the end. A lent vector is moved to `pixels`. If the batch is in your own memory, `pixels`
  /// is unchanged. See tilecache_batches_take_back().
  std::size_t take_back(Pixels& pixels, FailureSink failures = {}) {
    std::size_t count = 0;
    failures.collect(max_batch_size_, [&](tilecache_status* statuses) {
      return tilecache_batches_take_back(get(), statuses, &count);
    });
    if (count == 0) pixels.clear();
    if (count > 0 && !resources_->lent.empty()) {
      // `pixels` may be the caller's own lent memory, which an assignment would free.
      if (!resources_->lent.front().empty()) pixels = std::move(resources_->lent.front());
      resources_->lent.pop_front();
    }
    return count;
  }
  std::size_t take_back(FailureSink failures = {}) {
    Pixels unused;
    return take_back(unused, failures);
  }

 private:
  friend class Cache;

  /// What the background threads use, and so must be freed only after the iterator is closed.
  struct Resources {
    /// Closing an in-process cache would stop its daemon.
    std::shared_ptr<tilecache_cache> cache;
    /// The lent buffers, oldest first. An empty vector stands for the caller's own memory.
    std::deque<Pixels> lent;
  };

  Batches(tilecache_batches* batches, std::shared_ptr<Resources> resources, std::size_t patch_bytes,
          std::size_t max_patches)
      : UniqueHandle(batches, resources),
        resources_(std::move(resources)),
        patch_size_(patch_bytes),
        max_batch_size_(max_patches) {}

  void lend(void* buffer, std::size_t buffer_size, Pixels owner) {
    if (!resources_) detail::throw_invalid("the iterator is empty, or was moved");
    // The owner is stored first, because storing can throw and a loan cannot be undone.
    resources_->lent.push_back(std::move(owner));
    tilecache_status status = tilecache_batches_lend(get(), buffer, buffer_size);
    if (status != TILECACHE_OK) resources_->lent.pop_back();
    check(status);
  }

  std::shared_ptr<Resources> resources_;
  std::size_t patch_size_ = 0;
  std::size_t max_batch_size_ = 0;
};

}  // namespace tilecache

#endif  // TILECACHE_BATCHES_HPP
