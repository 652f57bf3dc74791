// Reads a whole slide in batches of 200 px patches, and prints the mean of its samples.
#include <iostream>
#include <numeric>
#include <tilecache.hpp>

int main(int argc, char** argv) try {
  auto cache = tilecache::Cache::connect();
  auto slide = cache.open(argc > 1 ? argv[1] : "slide.svs");
  auto level = slide.level(0);

  std::vector<tilecache::Patch> patches;
  for (unsigned y = 0; y < level.height; y += 200)
    for (unsigned x = 0; x < level.width; x += 200) patches.push_back(slide.patch(x, y));
  tilecache::ReadOptions options{};
  options.size[0] = options.size[1] = 200;

  double sum = 0, count = 0;
  auto batches = cache.batches(patches, options, 64);
  for (tilecache::Pixels pixels; batches.next(pixels); count += pixels.size())
    sum = std::accumulate(pixels.begin(), pixels.end(), sum);
  std::cout << sum / count << '\n';
} catch (const tilecache::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
