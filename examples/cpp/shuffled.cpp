// Reads the tissue of a folder of slides at 0.5 mpp, in shuffled batches of 224 px patches.
#include <iostream>
#include <tilecache.hpp>
int main(int argc, char** argv) {
  auto cache = tilecache::Cache::connect();
  auto placing = tilecache::Placing::at_mpp({224, 224}, 0.5);
  std::vector<tilecache::Patch> patches;
  for (auto& slide : cache.open_many(tilecache::find_slides(argc > 1 ? argv[1] : "slides")))
    for (auto& patch : placing.grid(slide, cache.find_tissue(slide))) patches.push_back(patch);
  auto options = tilecache::read_options(224, 224);
  bool dense = tilecache::shuffle_by_blocks(patches, options, /*seed=*/0, /*window=*/512 << 20);
  auto batches = cache.batches(patches, options, {{"in_blocks", dense}}, /*batch_size=*/64);
  for (tilecache::Pixels pixels; auto count = batches.next(pixels);) std::cout << count << '\n';
}
