// Tests every function of the C++ wrapper against known pixels. test_c.py writes the files, and
// runs this program under valgrind, which catches any use of a freed object.
#include <algorithm>
#include <cstring>
#include <tilecache.hpp>

#include "check.h"

using namespace tilecache;

namespace {

constexpr auto INVALID = TILECACHE_ERROR_INVALID_ARGUMENT;
constexpr int SIDE = 64;
constexpr std::size_t PATCH_BYTES = SIDE * SIDE * 3;
const ReadOptions SQUARES = read_options(SIDE, SIDE);

const unsigned char* expected;

bool has(const std::string& text, const char* words) { return text.find(words) != text.npos; }

template <class Action>
std::optional<Error> error_of(Action action) {
  try {
    action();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

#define ERROR_OF(call) error_of([&] { (void)(call); })
#define THROWS(call, code, words)                                              \
  do {                                                                         \
    auto thrown = ERROR_OF(call);                                              \
    CHECK(thrown && thrown->status() == (code) && has(thrown->what(), words)); \
  } while (0)

/// Whether `pixels` holds exactly `count` of the patches of slide.svs, starting at `first`.
bool is_batch(const Pixels& pixels, const std::vector<Patch>& patches, std::size_t first,
              std::size_t count) {
  bool is_same = pixels.size() == count * PATCH_BYTES;
  for (std::size_t n = 0; is_same && n < count; n++) {
    auto [x, y, z] = patches[first + n].location;
    is_same = is_region(expected, &pixels[n * PATCH_BYTES], x, y, SIDE);
  }
  return is_same;
}

std::vector<Patch> three_patches(const Image& slide) {
  return {slide.patch(0, 0), slide.patch(700, 900), slide.patch(-9, 1570)};
}

/// The bytes of int16 voxels.
Pixels voxels(const std::vector<std::int16_t>& values) {
  auto* bytes = reinterpret_cast<const std::uint8_t*>(values.data());
  return Pixels(bytes, bytes + 2 * values.size());
}

void connecting(const Cache& cache) {
  CHECK(version() == TILECACHE_VERSION && parse_size("4 KiB") == 4096);
  unbind_thread();
  CHECK(count_cpus() >= 1);
  auto second = Cache::connect(cache.socket(), 30, TILECACHE_NO_AUTOSTART);
  CHECK(!second.warning() && second.stats().clients == 2);
  CHECK(has(second.stats_json(), "\"arena_bytes\""));
  THROWS(Cache::connect("./nobody", 0, TILECACHE_NO_AUTOSTART), TILECACHE_ERROR_DAEMON, "nobody");
}

void finding() {
  using Paths = std::vector<std::string>;
  CHECK(find_slides("[ds][al]*.svs") == (Paths{"damaged.svs", "slide.svs"}));
  CHECK(find_files("*.geojson") == Paths{"drawn.geojson"});
  CHECK(is_listing(".") && !is_listing("slide.svs"));
  bool is_url = false;
  CHECK(normalise_path("S3:/bucket/a.svs", &is_url) == "s3://bucket/a.svs" && is_url);
  CHECK(normalise_path("file:///a%20b.svs", &is_url) == "/a b.svs" && !is_url);
  THROWS(normalise_path("ftp://host/a.svs"), INVALID, "reads paths");
  CHECK(redact_path("https://me:key@host/a.svs?signature=1") == "https://host/a.svs");
  CHECK(read_file("drawn.geojson").front() == '{' && read_file("drawn.geojson").back() == '}');
}

void opening(const Cache& cache, const Image& slide) {
  CHECK(cache.open("slide.svs", {{"as_openslide", "true"}}).numbers().count == 1);
  THROWS(cache.open("slide.svs", {{"image", 1}}), INVALID, "no image 1");
  auto missing = ERROR_OF(cache.open("gone"));
  CHECK(missing && missing->status() == TILECACHE_ERROR_NOT_FOUND && has(missing->what(), "gone"));
  CHECK(!missing->index() && !missing->is_outage());

  auto images = cache.open_many({"slide.svs", "volume.npy"});
  CHECK(images.size() == 2 && !images[0].info().is_volume && images[1].info().is_volume);
  CHECK(cache.open_many({}).empty());
  CHECK(ERROR_OF(cache.open_many({"slide.svs", "gone"})).value().index() == 1u);
  Failures failures;
  auto some = cache.open_many({"gone", "slide.svs"}, {{"image", 0}}, failures);
  CHECK(!some[0] && some[1] && failures.size() == 1 && failures[0].index() == 0u);
  CHECK(failures[0].status() == TILECACHE_ERROR_NOT_FOUND && has(failures[0].what(), "gone"));

  auto restored = Image::restore(slide.save());
  cache.bind(restored);
  CHECK(restored.is_bound() && cache.read_region(restored, {5, 5}, 0, {1, 1}).size() == 3);
  THROWS(Image::restore({1, 2, 3}), INVALID, "handle");
}

void describing(const Cache& cache, const Image& slide) {
  CHECK(slide.info().size[0] == WIDTH && slide.level(1).height == HEIGHT / 4);
  CHECK(slide.warnings().empty() && slide.patch_size(2, 5) == 30);
  CHECK(slide.with_mpp(2).info().mpp[0] == 2 && cache.property(slide, "aperio.AppMag") == "20");
  auto swapped = slide.with_channels({2, 0});
  CHECK(swapped.info().channels == 2 && swapped.channel_names() == std::vector<std::string>(2));
  CHECK(cache.read_region(swapped, {0, 0}, 0, {1, 1}) == (Pixels{expected[2], expected[0]}));
  THROWS(slide.with_channels({"DAPI", "CD8"}), INVALID, "no channel \"DAPI\"");
  THROWS(cache.property(slide, "colour"), TILECACHE_ERROR_NOT_FOUND, "colour");
  CHECK(slide.stored(1.95, {SIDE, SIDE}).level == 0);
  CHECK(slide.stored(1.95, {SIDE, SIDE}, {{"mpp_tolerance", 0.05}}).level == 1);
  CHECK(has(slide.advice(1.95, {SIDE, SIDE}).value(), "mpp_tolerance"));
  CHECK(!slide.advice(0.5, {SIDE, SIDE}));

  auto level1 = cache.read_region(slide, {0, 0}, 1, {WIDTH / 4, HEIGHT / 4});
  CHECK(cache.thumbnail(slide, {WIDTH / 4, WIDTH}).pixels == level1);
  Pixels small(10 * 8 * 3);
  CHECK(cache.thumbnail(slide, {10, 10}, small.data(), small.size()).height == 8);

  auto labelled = cache.open("labelled.svs");
  CHECK(has(cache.metadata_json(labelled), "\"label\""));
  CHECK(!cache.icc_profile(slide) && cache.icc_profile(labelled) == (Pixels{'I', 0, 'C', 'C'}));
  auto label = cache.read_associated(labelled, "label");
  CHECK(label.width == 16 && label.height == 16 && label.channels == 3);
  CHECK(label.pixels.size() == 16 * 16 * 3 && is_region(expected, label.pixels.data(), 0, 0, 16));
  Pixels buffer(label.pixels.size());
  CHECK(cache.read_associated(labelled, "label", buffer.data(), buffer.size()).width == 16);
  CHECK(buffer == label.pixels);
  THROWS(cache.read_associated(labelled, "label", buffer.data(), 767), INVALID, "768 bytes");
}

void regions(const Cache& cache, const Image& slide) {
  Pixels rgb = cache.read_region(slide, {200, -5}, 0, {SIDE, SIDE}), buffer(PATCH_BYTES);
  CHECK(rgb.size() == PATCH_BYTES && is_region(expected, rgb.data(), 200, -5, SIDE));
  cache.read_region(slide, {200, -5}, 0, {SIDE, SIDE}, buffer.data(), buffer.size());
  CHECK(buffer == rgb);
  THROWS(cache.read_region(slide, {0, 0}, 0, {9, 9}, buffer.data(), 242), INVALID, "too small");

  Pixels rgba{0, 0, 0, 0, expected[0], expected[1], expected[2], 255};
  CHECK(cache.read_rgba(slide, {-1, 0}, 0, {2, 1}) == rgba);
  cache.read_rgba(slide, {-1, 0}, 0, {2, 1}, buffer.data(), 8);
  CHECK(std::equal(rgba.begin(), rgba.end(), buffer.begin()));
  THROWS(cache.read_rgba(slide, {0, 0}, 0, {1u << 31, 1u << 31}), INVALID, "too large");

  auto volume = cache.open("volume.npy");
  CHECK(cache.read_volume(volume, {1, 2, 3}, {1, 1, 1}) == (Pixels{123, 0, 0, 0}));
  std::int32_t edge[2];
  cache.read_volume(volume, {1, 2, 9}, {1, 1, 2}, edge, sizeof edge);
  CHECK(edge[0] == 129 && edge[1] == 0);
}

void one_batch(const Cache& cache, const Image& slide) {
  ReadOptions options{{SIDE, SIDE, 0}, false, false, nullptr, 0};
  auto patches = three_patches(slide);
  CHECK(cache.prefetch(patches, options) == 3);
  CHECK(cache.prefetch(patches, options, {{"resample", "fast"}}) == 3);
  CHECK(is_batch(cache.read_batch(patches, options), patches, 0, 3));
  CHECK(is_batch(cache.read_batch(patches, options, {}), patches, 0, 3));
  CHECK(is_batch(cache.read_batch(patches, options, {{"resample", "fast"}}), patches, 0, 3));
  CHECK(cache.read_batch({}, options).empty());
  THROWS(cache.read_batch(patches, options, {{"colour", "red"}}), INVALID, "colour");

  Pixels buffer(3 * PATCH_BYTES);
  cache.read_batch(patches, options, buffer.data(), buffer.size());
  CHECK(is_batch(buffer, patches, 0, 3));
  patches = {slide.patch_at_mpp(40, 80, 0.51), slide.patch_at_mpp(400, 80, 0.49)};
  buffer.resize(2 * PATCH_BYTES);
  cache.read_batch(patches, options, {{"mpp_tolerance", 0.05}}, buffer.data(), buffer.size());
  CHECK(is_batch(buffer, patches, 0, 2));
  CHECK(cache.read_batch({slide.patch_at_mpp(40, 80, 2)}, options) ==
        cache.read_batch({slide.patch(40, 80, 1)}, options));
}

/// Voxel (c, i, j, k) of channels.npy is 1000c + 100i + 10j + k. Every pixel in plane z of
/// planes.ome.tif is z + 1.
void lengths(const Cache& cache, const Image& slide) {
  auto volume = cache.open("channels.npy");
  auto pair = read_options(1, 1, 2);
  Options one_channel{{"one_channel", true}};
  std::vector patches{volume.volume_patch(1, 2, 3, 1), volume.volume_patch(4, 5, 6, 0)};
  CHECK(volume.patch_size(pair) == 8 && volume.patch_size(pair, one_channel) == 4);
  CHECK(cache.read_batch({patches[1]}, pair) == voxels({456, 457, 1456, 1457}));
  CHECK(cache.read_volume(volume, {4, 5, 6}, {1, 1, 2}) == voxels({456, 457, 1456, 1457}));
  CHECK(cache.read_batch(patches, pair, one_channel) == voxels({1123, 1124, 456, 457}));
  Pixels pixels;
  CHECK(cache.batches(patches, pair, one_channel, 5).next(pixels) == 2);
  CHECK(pixels == voxels({1123, 1124, 456, 457}));
  CHECK(cache.batches(patches, pair, one_channel, {1, 1}).next(pixels) == 1);
  CHECK(pixels == voxels({1123, 1124}));
  // Both channels together would exceed the limit on the size of a patch.
  CHECK(volume.patch_size(read_options(2048, 2048, 2048), one_channel) == std::size_t{16} << 30);
  THROWS(volume.patch_size(read_options(2048, 2048, 2049), one_channel), INVALID, "too large");
  CHECK(slide.patch_size(SQUARES, one_channel) == PATCH_BYTES);

  auto planes = cache.open("planes.ome.tif");
  CHECK(planes.info().planes == 3);
  CHECK(cache.read_batch({Patch{planes, {0, 0, 0}, 0, 2}}, read_options(2, 1)) == (Pixels{3, 3}));
  CHECK(*static_cast<const std::uint8_t*>(cache.view(planes, 0, 0, 0, 1).info().data) == 2);
}

void iterating(const Cache& cache, const Image& slide) {
  auto patches = three_patches(slide);
  Pixels pixels;
  auto batches = cache.batches(patches, SQUARES, 2);
  CHECK(batches.patch_size() == PATCH_BYTES && batches.max_batch_size() == 2);
  CHECK(batches.next(pixels) == 2 && is_batch(pixels, patches, 0, 2));
  THROWS(batches.next(pixels.data(), PATCH_BYTES - 1), INVALID, "too small");
  pixels.resize(PATCH_BYTES);
  CHECK(batches.next(pixels.data(), pixels.size()) == 1 && is_batch(pixels, patches, 2, 1));
  CHECK(batches.next(pixels) == 0 && pixels.empty());

  batches = cache.batches(patches, SQUARES, {{"in_blocks", "true"}}, SIZE_MAX);
  CHECK(batches.next(pixels) == 3 && is_batch(pixels, patches, 0, 3));
  batches = cache.batches(patches, SQUARES, {}, {1, 2});
  CHECK(batches.next(pixels) == 1 && is_batch(pixels, patches, 0, 1));
  CHECK(batches.next(pixels) == 2 && is_batch(pixels, patches, 1, 2));
  THROWS(cache.batches(patches, SQUARES, {}, {1, 1}), INVALID, "add up");
  CHECK(cache.batches({}, SQUARES, 2).next(pixels) == 0);

  Pixels own(PATCH_BYTES);
  batches = cache.batches(patches, SQUARES, 1);
  THROWS(batches.lend(own.data(), 1), INVALID, "too small");
  batches.lend();
  batches.lend(own.data(), own.size());
  CHECK(batches.wanted() == 1);
  batches.lend(Pixels(5 * PATCH_BYTES));
  THROWS(batches.lend(), INVALID, "wants no buffer");
  CHECK(batches.take_back(pixels) == 1 && is_batch(pixels, patches, 0, 1));
  CHECK(batches.take_back() == 1 && is_batch(own, patches, 1, 1));
  CHECK(batches.take_back(pixels) == 1 && is_batch(pixels, patches, 2, 1));
  CHECK(batches.take_back(pixels) == 0 && pixels.empty());
  batches = cache.batches(patches, SQUARES, 1);
  batches.lend(own.data(), own.size());
  CHECK(batches.take_back(own) == 1 && is_batch(own, patches, 0, 1));
}

void shuffling(const Image& slide) {
  std::vector patches{slide.patch(0, 0), slide.patch(700, 900)};
  Blocks blocks;
  blocks.add(patches, SQUARES);
  auto order = blocks.shuffle(0, 1 << 20);
  CHECK(order.patches.size() == 2 && order.patches[0] + order.patches[1] == 1 && !order.is_dense);

  auto grid = Placing::at_level({200, 200}, 0).grid(slide), shuffled = grid;
  Blocks parts;
  parts.add({grid.begin(), grid.begin() + 9}, read_options(200, 200), {{"resample", "fast"}});
  parts.add({grid.begin() + 9, grid.end()}, read_options(200, 200));
  order = parts.shuffle(7, 1 << 30);
  CHECK(shuffle_by_blocks(shuffled, read_options(200, 200), 7, 1 << 30) && order.is_dense);
  CHECK(shuffled.size() == 80 && !std::is_sorted(order.patches.begin(), order.patches.end()));
  for (std::size_t n = 0; n < 80; n++) {
    CHECK(shuffled[n].location == grid[order.patches[n]].location);
    CHECK(shuffled[n].image.get() == slide.get());
  }
}

void streaming(const Cache& cache, const Image& slide) {
  auto patches = three_patches(slide), reversed = patches;
  std::reverse(reversed.begin(), reversed.end());
  std::vector<Pipeline::Sample> samples;
  for (std::size_t n = 0; n < 3; n++) samples.push_back({patches[n], reversed[n]});
  Pipeline pipeline(cache, {{SQUARES}, {SQUARES, {{"resample", "fast"}}}}, 2);
  THROWS(pipeline.push({}), INVALID, "needs samples");
  THROWS(pipeline.push({patches}), INVALID, "each output");
  std::vector<Pixels> outputs;
  CHECK(pipeline.has_room() && pipeline.next(outputs) == 0);
  for (int n = 0; n < 9; n++) pipeline.push(samples, {}, n % 2);
  pipeline.finish();
  CHECK(!pipeline.has_room());
  THROWS(pipeline.push(samples), INVALID, "finished");
  for (int n = 0; n < 9; n++) {
    CHECK(pipeline.next(outputs) == 3 && outputs.size() == 2);
    CHECK(is_batch(outputs[0], patches, 0, 3) && is_batch(outputs[1], reversed, 0, 3));
  }
  CHECK(pipeline.next(outputs) == 0 && outputs.empty());
  THROWS(Pipeline(cache, {}), INVALID, "one output");

  auto filling = SQUARES;
  filling.fill_errors = true;
  pipeline = Pipeline(cache, {{filling}, {filling}});
  auto damaged = cache.open("damaged.svs").patch(0, 0);
  for (int n = 0; n < 9; n++) pipeline.push({samples[0], {patches[0], damaged}});
  Failures failures;
  THROWS(pipeline.next(outputs), INVALID, "statuses");
  CHECK(pipeline.next(outputs, failures) == 2 && failures.size() == 1 && failures[0].index() == 1u);
}

void transforming(const Cache& cache, const Image& slide) {
  Transform transform(R"([{"name": "RandomCrop", "size": 48}, {"name": "Views", "views": [
    [{"name": "RandomResizedCrop", "size": [9, 7]}, {"name": "ColorJitter", "contrast": 0.4},
     {"name": "GaussianBlur", "kernel_size": 5}, {"name": "ToDtype", "dtype": "float32"}],
    [{"name": "RandomRotate90"}]]}])");
  Output output{SQUARES, {}, transform};
  output.options.channels_first = true;
  auto layouts = output.layouts(slide);
  CHECK(layouts.size() == 2 && layouts[0].width == 7 && layouts[0].size == 9 * 7 * 3 * 4);
  CHECK(layouts[0].sample_type == TILECACHE_FLOAT32 && layouts[1].channels_first);

  auto patches = three_patches(slide);
  std::vector<std::uint64_t> keys{7, 8, 9};
  Layout input{SIDE, SIDE, 3, TILECACHE_UINT8, TILECACHE_RGB, false, 0};
  std::vector<Pixels> views(2);
  for (std::size_t n = 0; n < 3; n++) {
    auto own = transform.apply(keys[n], input, cache.read_batch({patches[n]}, SQUARES), true);
    for (int at : {0, 1}) views[at].insert(views[at].end(), own[at].begin(), own[at].end());
  }
  CHECK(output.read(cache, patches, keys) == views);
  CHECK(output.read(cache, patches, {1, 2, 3}) != views);

  Pipeline pipeline(cache, {output, {SQUARES}});
  output = {};
  std::vector<Pipeline::Sample> samples;
  for (const Patch& patch : patches) samples.push_back({patch, patch});
  THROWS(pipeline.push(samples), INVALID, "a key for each sample");
  for (int n = 0; n < 9; n++) pipeline.push(samples, keys);
  std::vector<Pixels> outputs;
  for (int n = 0; n < 9; n++) {
    CHECK(pipeline.next(outputs) == 3 && outputs[0] == views[0] && outputs[1] == views[1]);
    CHECK(is_batch(outputs[2], patches, 0, 3));
  }

  THROWS(Transform(R"([{"name": "Resize", "size": -1}])"), INVALID, "Resize: size must be");
  THROWS(transform.apply(0, input, Pixels(9)), INVALID, "too small");
  input.content = TILECACHE_INTENSITIES;
  THROWS(transform.layouts(0, input), INVALID, "needs an RGB image");
  input.content = 3;
  THROWS(transform.layouts(0, input), INVALID, "no content 3");
}

void large_cohorts(const Cache& cache, const Image& slide) {
  CHECK(slide.fingerprint() == cache.open("slide.svs").fingerprint());
  CHECK(slide.fingerprint() != cache.open("stained.svs").fingerprint());
  // These values must never change: loader states and seeds depend on them.
  CHECK(permute(1000, 7, {0, 1, 999}) == (std::vector<std::uint64_t>{752, 163, 158}));
  THROWS(permute(3, 0, {3}), INVALID, "no position 3");

  Tissue right_half{{0b10}, 2, 1};
  auto placing = Placing::at_level({200, 200}, 0);
  auto listed = placing.grid(slide, right_half);
  auto grid = Grid::restore(placing.compact_grid(slide, right_half).save());
  CHECK(grid.info().count == 40 && grid.info().checksum == 0x7976a8fc7bfe31d7u);
  for (std::size_t n = 0; n < 40; n++) {
    CHECK(grid.patch(n, listed[0]).location == listed[n].location);
  }
  THROWS(grid.patch(40, listed[0]), INVALID, "no patch 40");
  THROWS(Grid::restore({1, 2, 3}), INVALID, "not a saved grid");

  Blocks blocks;
  for (int n = 0; n < 2; n++) blocks.add(listed, read_options(200, 200));
  BlockIndex of_grids({grid, grid}, {listed[0], listed[0]}, read_options(200, 200));
  for (const auto& index : {BlockIndex(blocks), of_grids}) {
    tilecache_block_order order{0, 0, 80, 5, 1 << 30};
    auto whole = index.round(order, 0).patches, rest = index.round(order, 30).patches;
    CHECK(whole.size() == 80);
    CHECK(std::equal(rest.begin(), rest.end(), whole.begin() + 30, whole.end()));
    std::sort(whole.begin(), whole.end());
    for (std::size_t n = 0; n < 80; n++) CHECK(whole[n] == n);
    CHECK(index.round(order, 80).patches.empty());
  }
  THROWS(BlockIndex(Blocks()).round({0, 0, 1, 0, 0}, 0), INVALID, "cannot fill");

  auto packed = PackedTissue::of(right_half);
  CHECK(packed.unpack().bits == right_half.bits);
  auto drawn = placing.draw(slide, packed, {4, 9}, 2);
  CHECK(drawn.size() == 8 && drawn[4].location == placing.draw(slide, packed, {9})[0].location);
  for (const Patch& patch : drawn) CHECK(patch.location[0] >= 900);
  THROWS(placing.draw(slide, PackedTissue::of(Tissue{{0}, 2, 1}), {0}), INVALID, "enough tissue");
  THROWS(PackedTissue{{9}}.unpack(), INVALID, "not a packed");
}

/// The first tile of damaged.svs cannot be decoded. Its other tiles are those of slide.svs.
void failing_patches(const Cache& cache) {
  auto damaged = cache.open("damaged.svs");
  std::vector patches{damaged.patch(700, 900), damaged.patch(0, 0)};
  auto is_second = [](const Error& error) {
    return error.status() == TILECACHE_ERROR_DAMAGED && error.index() == 1u &&
           !error.is_outage() && has(error.what(), "damaged.svs");
  };
  CHECK(is_second(ERROR_OF(cache.read_batch(patches, SQUARES)).value()));
  Pixels pixels;
  THROWS(cache.batches(patches, SQUARES, 2).next(pixels), TILECACHE_ERROR_DAMAGED, "damaged.svs");
  CHECK(pixels.empty());

  const double fill = 9;
  ReadOptions filling{{SIDE, SIDE, 1}, false, true, &fill, 1};
  THROWS(cache.read_batch(patches, filling), INVALID, "fill_errors");
  Failures failures;
  pixels = cache.read_batch(patches, filling, failures);
  CHECK(failures.size() == 1 && is_second(failures[0]));
  CHECK(is_region(expected, pixels.data(), 700, 900, SIDE) && pixels.back() == 9);
  tilecache_status statuses[2];
  CHECK(cache.read_batch(patches, filling, statuses) == pixels);
  CHECK(statuses[0] == TILECACHE_OK && statuses[1] == TILECACHE_ERROR_DAMAGED);

  Pixels batch;
  auto batches = cache.batches(patches, filling, 2);
  CHECK(batches.next(batch, failures) == 2 && batch == pixels && is_second(failures.at(0)));
  CHECK(batches.next(batch, failures) == 0 && failures.empty());
  batches = cache.batches(patches, filling, 2);
  batches.lend();
  CHECK(batches.take_back(batch, failures) == 2 && batch == pixels && is_second(failures.at(0)));
}

/// The server behind `url` accepts connections and never replies.
void outages_and_interruption(const Cache& cache, const std::string& url) {
  int polls = 0;
  {
    InterruptScope outer([&] { return ++polls > 0; });
    {
      InterruptScope inner([]() -> bool { throw 1; });
      THROWS(cache.open(url), TILECACHE_ERROR_INTERRUPTED, "interrupted");
      CHECK(polls == 0);
    }
    THROWS(cache.open(url), TILECACHE_ERROR_INTERRUPTED, "interrupted");
  }
  polls = 0;
  // test_c.py sets AWS_PROFILE to a profile that does not exist, which counts as an outage.
  auto outage = ERROR_OF(cache.open("s3://bucket/a.svs"));
  CHECK(outage && outage->status() == TILECACHE_ERROR_IO && outage->is_outage());
  outage = ERROR_OF(cache.open_many({"slide.svs", "s3://bucket/a.svs"}));
  CHECK(outage && outage->is_outage() && outage->index() == 1u && polls == 0);
}

void tissue(const Cache& cache, const Image& slide) {
  auto stained = cache.open("stained.svs");
  auto found = cache.find_tissue(stained, {90, 90});
  CHECK(found.width == 90 && found.height == 70 && found.bits.size() == 12 * 70 && !found.damage);
  CHECK(found.contains(40, 35) && !found.contains(2, 2) && !found.contains(130, 34));
  CHECK(!cache.find_tissue(stained, {90, 90}, {{"threshold", 255}}).contains(40, 35));
  CHECK(has(cache.find_tissue(cache.open("damaged.svs"), {64, 64}).damage.value(), "damaged.svs"));

  Tissue right_half{{0b10}, 2, 1};
  auto placing = Placing::at_mpp({500, 500}, 1.0);
  auto patches = placing.grid(slide, right_half);
  CHECK(patches.size() == 1 && patches[0].location == (std::array<std::int64_t, 3>{1000, 0, 0}));
  CHECK(patches[0].mpp == 1.0 && placing.grid(slide).size() == 2);
  placing.edges = true;
  CHECK(placing.grid(slide).size() == 4);
  placing = Placing::at_level({250, 250}, 1);
  placing.stride = {{125, 150}};
  patches = placing.grid(slide);
  CHECK(patches.size() == 6 && patches[5].level == 1 && patches[5].location[1] == 600);
  placing = Placing::at_level({SIDE, SIDE}, 0);
  placing.min_tissue = 1;
  patches = placing.random(slide, right_half, 5, 3, 2);
  CHECK(patches.size() == 12);
  for (const Patch& patch : patches) CHECK(patch.location[0] >= 1000);
  THROWS(placing.grid(slide, Tissue{{1}, 8, 2}), INVALID, "Tissue::bits");
  placing.more = {{"colour", "red"}};
  THROWS(placing.grid(slide), INVALID, "colour");

  patches = {stained.patch(300, 300)};
  auto preview = cache.preview(stained, found, std::nullopt, patches, SQUARES);
  CHECK(preview.pixels.size() == std::size_t{3} * preview.width * preview.height);
  const std::uint8_t green[] = {0, 170, 0};
  CHECK(memmem(preview.pixels.data(), preview.pixels.size(), green, 3));
  Pixels tinted(preview.pixels.size());
  auto mask = cache.mask_from_annotations(stained, "drawn.geojson");
  auto info =
      cache.preview(stained, found, mask, patches, SQUARES, {}, tinted.data(), tinted.size());
  CHECK(info.width == preview.width && tinted != preview.pixels && tinted.back() == 255);
}

/// drawn.geojson has a "Tumor" from x = 1 to 3, and a shape with no class from x = 3 to 4.
void masks(const Cache& cache, const Image& slide) {
  auto first_row = [&](const Image& mask) { return cache.read_region(mask, {0, 0}, 0, {5, 1}); };
  CHECK(cache.read_region(slide.as_mask_of(slide), {-1, -1}, 0, {1, 1}) == (Pixels{0, 0, 0}));

  CHECK(first_row(cache.mask_from_annotations(slide, "drawn.geojson")) == (Pixels{0, 1, 1, 1, 0}));
  std::vector<Class> classes{{"Tumor", 3}, {std::nullopt, std::nullopt}};
  auto drawn = cache.mask_from_annotations(slide, "drawn.geojson", classes, Point{1, 0});
  CHECK(first_row(drawn) == (Pixels{0, 0, 3, 3, 0}));
  drawn = cache.mask_from_annotations(slide, "drawn.geojson", classes, Point{-9999, 0});
  CHECK(drawn.warnings().size() == 1 && has(drawn.warnings()[0], "outside"));

  Ring outline{{{1, 0}, {4, 0}, {4, 9}, {1, 9}}, 7}, hole{{{2, 0}, {3, 0}, {3, 1}, {2, 1}}};
  hole.is_hole = true;
  CHECK(first_row(mask_from_rings(slide, "rings", {outline, hole})) == (Pixels{0, 7, 0, 7, 0}));
  outline.label = 256;
  auto wide = mask_from_rings(slide, "rings", {outline});
  CHECK(cache.read_batch({wide.patch(1, 0)}, read_options(1, 1)) == (Pixels{0, 1, 0, 0}));

  Pixels grey(5 * 4 * 3);
  std::fill_n(grey.begin(), 3, 2);
  auto rgb = mask_from_pixels(slide, "grey", grey.data(), grey.size(), {5, 4, 3, TILECACHE_UINT8});
  auto merged = cache.merge_channels(rgb).value();
  CHECK(first_row(rgb) == Pixels(15, 2) && first_row(merged) == Pixels(5, 2));
  CHECK(first_row(convert_mask(merged, TILECACHE_INT16).value()) == voxels({2, 2, 2, 2, 2}));
  CHECK(!cache.merge_channels(merged) && !convert_mask(wide, TILECACHE_UINT8));
  CHECK(cache.tissue_from_mask(merged).bits == (Pixels{1, 0, 0, 0}));
  CHECK(first_row(mask_from_png(slide, "mask.png")) == Pixels(5, 6));
}

void views(const Cache& cache, const Image& slide) {
  {
    auto info = cache.view(slide, 0, 1, 2).info();
    CHECK(cache.stats().pinned == 1 && info.is_pinned && info.size == 240 * 240 * 3);
    CHECK(is_region(expected, info.data, 240, 480, 240));
  }
  CHECK(cache.stats().pinned == 0);
}

/// Arguments of `{}`, `0` and `nullptr` select the overload that they appear to.
void empty_arguments(const Cache& cache, const Image& slide) {
  auto patches = three_patches(slide);
  CHECK(is_batch(cache.read_batch(patches, SQUARES, {}, {}), patches, 0, 3));
  CHECK(is_batch(cache.read_batch(patches, SQUARES, {}, 0), patches, 0, 3));
  CHECK(is_batch(cache.read_batch(patches, SQUARES, nullptr), patches, 0, 3));
  THROWS(cache.read_batch(patches, SQUARES, nullptr, 0), INVALID, "too small");

  THROWS(cache.batches(patches, SQUARES, {}, {2}), INVALID, "add up");
  CHECK(cache.batches(patches, SQUARES, {}, 2).max_batch_size() == 2);
  CHECK(cache.batches({}, SQUARES, {}, {}).wanted() == 0);

  CHECK(Option("image", 0).value == "0");
  THROWS(cache.open("slide.svs", {{"image", nullptr}}), INVALID, "NULL");
  THROWS(Option(tilecache_option{}), INVALID, "NULL");
  THROWS(InterruptScope(nullptr), INVALID, "empty");
  auto drawn = cache.mask_from_annotations(slide, "drawn.geojson", {{"Tumor", 3}, {nullptr, 2}});
  CHECK(cache.read_region(drawn, {0, 0}, 0, {5, 1}) == (Pixels{0, 3, 3, 2, 0}));
}

void measuring(const Cache& cache, const Image& slide) {
  auto patches = three_patches(slide.with_mpp(0.25));
  patches[1].mpp = 1.0;
  CHECK(extents(patches, SQUARES)[0][0] == 64 && extents(patches, SQUARES)[1][1] == 256);

  auto drawn = cache.mask_from_annotations(slide, "drawn.geojson", {{"Tumor", 3}, {"*", 2}});
  auto counts = count_labels(cache, {Patch{drawn}}, read_options(5, 1));
  CHECK(counts.at(0) == (std::map<std::int64_t, std::int64_t>{{0, 2}, {2, 1}, {3, 2}}));
  CHECK(cache.tissue_from_label(drawn, 3, {5, 4}).bits == (Pixels{1, 1, 0, 0}));
  THROWS(count_labels(cache, patches, SQUARES), INVALID, "one channel");

  auto placing = Placing::at_level({200, 200}, 0);
  auto right_half = PackedTissue::of(Tissue{{0b10}, 2, 1});
  for (const auto& patch : placing.draw_centred(slide, {}, right_half, {1, 2, 3}, 2)) {
    CHECK(patch.location[0] + 100 >= 1000);
  }

  // One spare column is cropped from the right, so the centre moves left, whatever flips follow.
  Transform crop(R"([{"name": "CenterCrop", "size": [4, 3]}, {"name": "RandomRotate90"}])");
  Layout input{4, 4, 1, TILECACHE_UINT8, TILECACHE_LABELS, false, 0};
  CHECK(crop.centres(5, input).at(0) == (std::array<double, 2>{-0.5, 0}));

  Pixels grey(6, 100);
  tint(grey, {0, 1});
  CHECK(grey[0] == 100 && grey[3] > 100 && preview_samples(3).size() == 3);
}

void stitching(const Cache& cache, const Image& slide) {
  std::string path = "stitched/labels.tif";
  auto scaled = slide.with_mpp(0.25);
  std::vector<Patch> patches{Patch{scaled, {0, 0}}, Patch{scaled, {8, 0}}};
  Stitcher out(scaled, path, 2.0, {{"reduce", "argmax"}, {"fill", 9}});
  out.add(patches, {2, 1, 2}, std::vector<float>{1, 1, 0, 0, 0, 0, 5, 5});
  out.add({Patch{scaled, {32, 0}}}, {2, 1, 1}, std::vector<float>{0, 1}, {{8, 8}});
  THROWS(out.add(patches, {2, 1, 2}, std::vector<float>{1}), INVALID, "shape");
  out.finish();
  THROWS(out.finish(), INVALID, "closed");
  auto labels = cache.open(path);
  CHECK(cache.read_region(labels, {0, 0}, 0, {6, 1}) == (Pixels{0, 1, 1, 9, 1, 9}));
}

/// Each object here is used after the temporaries that it was made from are gone.
void lifetimes(const Cache& cache) {
  auto patches = three_patches(cache.open("slide.svs").with_mpp(0.25));
  Options more{{std::string("mpp_") + "tolerance", "0.05" + std::string(40, '0')}};
  CHECK(is_batch(cache.read_batch(patches, SQUARES, more), patches, 0, 3));

  Pixels pixels;
  auto batches =
      Cache::in_process(8 << 20).batches(three_patches(cache.open("slide.svs")), SQUARES, 3);
  CHECK(batches.next(pixels) == 3 && is_batch(pixels, patches, 0, 3));
  auto view = Cache::in_process(8 << 20).view(cache.open("slide.svs"), 0, 0, 0);
  CHECK(is_region(expected, view.info().data, 0, 0, 240));

  // The first iterator is replaced, and the second destroyed, while threads write to lent vectors.
  for (int round = 0; round < 2; round++) {
    batches = cache.batches(patches, SQUARES, 1);
    while (batches.wanted()) batches.lend();
  }
  auto moved = std::move(batches);
  THROWS(batches.next(pixels), INVALID, "NULL");
  THROWS(batches.lend(pixels.data(), pixels.size()), INVALID, "moved");
  THROWS(cache.read_batch({Patch{}}, SQUARES), INVALID, "NULL");
}

}  // namespace

int main(int, char** argv) {
  std::unique_ptr<unsigned char, void (*)(void*)> owner(read_expected(), free);
  expected = owner.get();
  auto cache = Cache::in_process(16 << 20);
  auto opened = cache.open("slide.svs");
  auto slide = std::move(opened);
  connecting(cache);
  finding();
  opening(cache, slide);
  describing(cache, slide);
  regions(cache, slide);
  one_batch(cache, slide);
  lengths(cache, slide);
  iterating(cache, slide);
  shuffling(slide);
  streaming(cache, slide);
  transforming(cache, slide);
  large_cohorts(cache, slide);
  failing_patches(cache);
  tissue(cache, slide);
  masks(cache, slide);
  measuring(cache, slide);
  stitching(cache, slide);
  views(cache, slide);
  empty_arguments(cache, slide);
  lifetimes(cache);
  outages_and_interruption(cache, argv[1]);
}
