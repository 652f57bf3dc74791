// Calls the C++ wrapper.
#include <cstring>
#include <tilecache.hpp>

#include "check.h"

int main() {
  std::unique_ptr<unsigned char, void (*)(void*)> owner(read_expected(), free);
  auto* expected = owner.get();
  auto cache = tilecache::Cache::in_process(8 << 20);
  auto opened = cache.open("slide.svs");
  auto slide = std::move(opened);
  CHECK(slide.with_mpp(2).info().mpp[0] == 2 && cache.property(slide, "aperio.AppMag") == "20");
  CHECK(cache.open_with("slide.svs", {{"as_openslide", "true"}}).numbers().count == 1);
  CHECK(is_region(expected, cache.read_region(slide, {200, -5}, 0, {64, 64}).data(), 200, -5, 64));
  CHECK(cache.read_region(slide.as_mask_of(slide), {-1, -1}, 0, {1, 1})[0] == 0);
  CHECK(cache.read_volume(cache.open("volume.npy"), {1, 2, 3}, {1, 1, 1})[0] == 123);

  tilecache::ReadOptions options{{64, 64, 0}, false, false, nullptr, 0};
  std::vector patches{slide.patch(0, 0), slide.patch(700, 900)};
  CHECK(cache.prefetch(patches, options) == 2);
  CHECK(is_region(expected, &cache.read_batch(patches, options)[64 * 64 * 3], 700, 900, 64));
  tilecache::Blocks blocks;
  blocks.add(patches, options);
  auto order = blocks.shuffle(0, 1 << 20);
  CHECK(order.patches.size() == 2 && order.patches[0] + order.patches[1] == 1 && !order.is_dense);
  tilecache::Pixels batch;
  CHECK(cache.batches_with(patches, options, {{"in_blocks", "true"}}, 9).next(batch) == 2);
  CHECK(batch == cache.read_batch_with(patches, options, {{"resample", "fast"}}));
  {
    auto view = cache.view(slide, 0, 0, 0);
    CHECK(is_region(expected, view.info().data, 0, 0, 240) && cache.stats().pinned == 1);
  }
  CHECK(cache.stats().pinned == 0);
  try {
    cache.open("gone");
    return 1;
  } catch (const tilecache::Error& error) {
    CHECK(error.status() == TILECACHE_ERROR_NOT_FOUND && std::strstr(error.what(), "gone"));
  }
}
