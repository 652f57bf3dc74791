// Makes a large and a small augmented view of each tissue patch of a slide, on background threads.
#include <iostream>
#include <tilecache.hpp>

int main(int argc, char** argv) {
  auto cache = tilecache::Cache::connect();
  auto slide = cache.open(argc > 1 ? argv[1] : "slide.svs");
  auto patches = tilecache::Placing::at_mpp({224, 224}, 0.5).grid(slide, cache.find_tissue(slide));
  tilecache::Transform transform(R"([{"name": "HEDJitter"}, {"name": "Views", "views": [
    [{"name": "RandomResizedCrop", "size": 224, "scale": [0.32, 1]}],
    [{"name": "RandomResizedCrop", "size": 96, "scale": [0.05, 0.32]}]]}])");
  tilecache::Pipeline pipeline(cache, {{tilecache::read_options(224, 224), {}, transform}});

  std::vector<tilecache::Pixels> views;
  for (std::size_t next = 0;;) {
    while (next < patches.size() && pipeline.has_room()) {
      std::vector<tilecache::Pipeline::Sample> samples;
      std::vector<std::uint64_t> keys;
      for (; next < patches.size() && samples.size() < 64; next++) {
        samples.push_back({patches[next]});
        keys.push_back(next);
      }
      pipeline.push(samples, keys);
    }
    std::size_t count = pipeline.next(views);
    if (count == 0) break;
    std::cout << count << ' ' << views[0].size() << ' ' << views[1].size() << '\n';
  }
}
