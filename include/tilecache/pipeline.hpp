// The sample pipeline.

#ifndef TILECACHE_PIPELINE_HPP
#define TILECACHE_PIPELINE_HPP

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "cache.hpp"
#include "transform.hpp"

namespace tilecache {

/// Makes batches of samples on background threads, from a stream of any length. Call push() while
/// has_room() is true, then next(), and repeat. See tilecache_pipeline_start().
class Pipeline : public detail::UniqueHandle<tilecache_pipeline, tilecache_pipeline_close> {
 public:
  /// One sample's patch for each output.
  using Sample = std::vector<Patch>;

  Pipeline() = default;
  /// `max_threads` limits the threads, for a process that shares its CPUs. Zero sets no limit.
  Pipeline(const Cache& cache, std::vector<Output> outputs, std::size_t max_threads = 0)
      : Pipeline(std::make_shared<State>(State{cache}), std::move(outputs), max_threads) {}

  /// Whether another batch would let the pipeline read further ahead.
  bool has_room() const { return detail::call<bool>(tilecache_pipeline_has_room, get()); }

  /// Queues a batch. `keys` has one for each sample, if an output has a transform. See
  /// tilecache_pipeline_push().
  void push(const std::vector<Sample>& samples, const std::vector<std::uint64_t>& keys = {},
            bool in_blocks = false) {
    if (!keys.empty() && keys.size() != samples.size()) {
      detail::throw_invalid("give a key for each sample");
    }
    const auto& outputs = state().outputs;
    std::vector<Patch> patches;
    for (const Sample& sample : samples) {
      if (sample.size() != outputs.size()) detail::throw_invalid("give a patch for each output");
      patches.insert(patches.end(), sample.begin(), sample.end());
    }
    Batch batch{samples.size(), {}, {}};
    for (std::size_t at = 0; at < outputs.size() && !samples.empty(); at++) {
      const auto& [options, more, transform] = outputs[at];
      if (!transform.get()) {
        batch.views.emplace_back().size = patches[at].image.patch_size(options, more);
        continue;
      }
      for (const Layout& view : outputs[at].layouts(patches[at].image)) batch.views.push_back(view);
    }
    // The batch is stored first, because storing can throw and a push cannot be undone.
    state().batches.push_back(std::move(batch));
    auto status = tilecache_pipeline_push(get(), detail::to_c(patches).data(),
                                          keys.empty() ? nullptr : keys.data(), samples.size(),
                                          in_blocks);
    if (status != TILECACHE_OK) state().batches.pop_back();
    check(status);
  }

  /// Ends the stream. See tilecache_pipeline_finish().
  void finish() { check(tilecache_pipeline_finish(get())); }

  /// Replaces `outputs` with the oldest batch's pixels for each view of each output, with no copy.
  /// Returns its number of samples, or zero if no batch is queued. The memory that `outputs` had is
  /// reused for a later batch. See tilecache_pipeline_take_back().
  std::size_t next(std::vector<Pixels>& outputs, FailureSink failures = {}) {
    auto& batches = state().batches;
    while (detail::call<std::size_t>(tilecache_pipeline_get_wanted, get()) > 0) {
      lend(batches[state().lent], std::exchange(outputs, {}));
    }
    std::size_t count = 0;
    failures.collect(batches.empty() ? 0 : batches.front().count, [&](tilecache_status* statuses) {
      auto status = tilecache_pipeline_take_back(get(), statuses, &count);
      outputs.clear();
      if (count > 0) {
        outputs = std::move(batches.front().buffers);
        batches.pop_front();
        state().lent--;
      }
      return status;
    });
    return count;
  }

 private:
  struct Batch {
    std::size_t count;
    std::vector<Layout> views;
    std::vector<Pixels> buffers;
  };
  /// What the background threads use, and so must be freed only after the pipeline is closed.
  struct State {
    Cache cache;
    std::vector<Output> outputs{};
    std::deque<Batch> batches{};
    /// The number of `batches` whose buffers are lent.
    std::size_t lent = 0;
  };

  Pipeline(std::shared_ptr<State> shared, std::vector<Output> outputs, std::size_t max_threads)
      : UniqueHandle(start(shared->cache, outputs, max_threads), shared),
        state_(std::move(shared)) {
    // Fill values do not change a patch's size, and the caller need not keep them.
    for (Output& output : outputs) output.options.fill_count = 0;
    state_->outputs = std::move(outputs);
  }

  static tilecache_pipeline* start(const Cache& cache, const std::vector<Output>& outputs,
                                   std::size_t max_threads) {
    std::vector<std::vector<tilecache_option>> named;
    std::vector<tilecache_output> raw;
    for (const Output& output : outputs) {
      raw.push_back(output.to_c(named.emplace_back(detail::to_c(output.more))));
    }
    return detail::call<tilecache_pipeline*>(tilecache_pipeline_start, cache.get(), raw.data(),
                                             raw.size(), max_threads);
  }

  State& state() const {
    if (!state_) detail::throw_invalid("the pipeline is empty, or was moved");
    return *state_;
  }

  void lend(Batch& batch, std::vector<Pixels> spare) {
    batch.buffers = std::move(spare);
    auto raw = detail::make_room(batch.buffers, batch.views, batch.count);
    check(tilecache_pipeline_lend(get(), raw.data(), raw.size()));
    state().lent++;
  }

  std::shared_ptr<State> state_;
};

}  // namespace tilecache

#endif  // TILECACHE_PIPELINE_HPP
