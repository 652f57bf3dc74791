// Exceptions, the errors of single patches, and interruption.

#ifndef TILECACHE_ERROR_HPP
#define TILECACHE_ERROR_HPP

#include <cstddef>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "../tilecache.h"

namespace tilecache {

/// The failure of a call, or of one patch or file in a call.
class Error : public std::runtime_error {
 public:
  /// The error of this thread's last failed C call.
  explicit Error(tilecache_status status)
      : Error(status, tilecache_error_get(), tilecache_error_is_outage(), std::nullopt) {}
  /// The error of patch or file number `index` in this thread's last C call that gave statuses.
  Error(tilecache_status status, std::size_t index)
      : Error(status, tilecache_error_get_patch(index), tilecache_error_is_patch_outage(index),
              index) {}
  Error(tilecache_status status, const std::string& message, bool is_outage = false,
        std::optional<std::size_t> index = std::nullopt)
      : std::runtime_error(message), status_(status), is_outage_(is_outage), index_(index) {}

  tilecache_status status() const noexcept { return status_; }
  /// Whether the storage is down or its credentials do not work. The file itself may be fine.
  bool is_outage() const noexcept { return is_outage_; }
  /// The position of the failed patch in its batch, or of the failed path in Cache::open_many().
  /// Empty if the call failed as a whole.
  std::optional<std::size_t> index() const noexcept { return index_; }

 private:
  tilecache_status status_;
  bool is_outage_;
  std::optional<std::size_t> index_;
};

/// Throws Error unless the status of a C call is TILECACHE_OK.
inline void check(tilecache_status status) {
  if (status != TILECACHE_OK) throw Error(status);
}

/// The errors of the patches or files that failed in one call, ordered by Error::index().
using Failures = std::vector<Error>;

/// The parameter through which a read with ReadOptions::fill_errors reports failed patches. Pass
/// either a Failures, whose contents are replaced, or an array with room for a status per patch.
class FailureSink {
 public:
  FailureSink(tilecache_status* statuses = nullptr) noexcept : statuses_(statuses) {}
  FailureSink(Failures& failures) noexcept : failures_(&failures) {}

  explicit operator bool() const noexcept { return statuses_ || failures_; }

  /// Runs `c_call(statuses)`, which writes at most `max_count` statuses and returns its own.
  template <class Call>
  void collect(std::size_t max_count, Call c_call) const {
    if (!failures_) return check(c_call(statuses_));
    // The spare entry keeps the pointer of an empty batch from being null.
    std::vector<tilecache_status> statuses(max_count + 1, TILECACHE_OK);
    failures_->clear();
    check(c_call(statuses.data()));
    for (std::size_t index = 0; index < max_count; index++) {
      if (statuses[index] != TILECACHE_OK) failures_->emplace_back(statuses[index], index);
    }
  }

 private:
  tilecache_status* statuses_ = nullptr;
  Failures* failures_ = nullptr;
};

/// While an InterruptScope exists, its thread's blocking calls run `should_stop` about every 50 ms,
/// and throw TILECACHE_ERROR_INTERRUPTED if it returns true or throws. Scopes can be nested, and
/// only the innermost is consulted. See tilecache_interrupt_set().
class InterruptScope {
 public:
  explicit InterruptScope(std::function<bool()> should_stop)
      : should_stop_(std::move(should_stop)), outer_(innermost_) {
    if (!should_stop_) throw Error(TILECACHE_ERROR_INVALID_ARGUMENT, "should_stop is empty");
    install(this);
  }
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope() {
    // Unlinking from anywhere in the list lets scopes on the heap end in any order.
    InterruptScope** link = &innermost_;
    while (*link && *link != this) link = &(*link)->outer_;
    if (*link) *link = outer_;
    install(innermost_);
  }

 private:
  static void install(InterruptScope* scope) noexcept {
    innermost_ = scope;
    tilecache_interrupt_set(scope ? poll : nullptr, nullptr);
  }
  // No exception may unwind into the library.
  static bool poll(void*) noexcept try {
    return innermost_ && innermost_->should_stop_();
  } catch (...) {
    return true;
  }

  static inline thread_local InterruptScope* innermost_ = nullptr;
  std::function<bool()> should_stop_;
  InterruptScope* outer_;
};

}  // namespace tilecache

#endif  // TILECACHE_ERROR_HPP
