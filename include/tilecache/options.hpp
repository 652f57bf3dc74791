// The options of reads and other calls.

#ifndef TILECACHE_OPTIONS_HPP
#define TILECACHE_OPTIONS_HPP

#include <charconv>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "detail.hpp"

namespace tilecache {

/// The patch size and other settings that a batch shares. Each call copies the values that `fill`
/// points to, so the array only has to last for the call.
using ReadOptions = tilecache_read_options;

/// Default ReadOptions for patches of `width` x `height` pixels, or of that many voxels along
/// i and j and `depth` along k.
inline ReadOptions read_options(std::uint32_t width, std::uint32_t height,
                                std::uint32_t depth = 1) noexcept {
  return {{width, height, depth}, false, false, nullptr, 0};
}

/// A named option, such as {"resample", "fast"}, {"mpp_tolerance", 0.05} or {"srgb", true}. An
/// Option owns its strings. tilecache.h lists the names that each call accepts.
struct Option {
  Option(std::string key, std::string text) : name(std::move(key)), value(std::move(text)) {}
  Option(std::string key, const char* text) : name(std::move(key)), value(non_null(text)) {}
  Option(const tilecache_option& option) : Option(non_null(option.name), option.value) {}
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  Option(std::string key, Number number) : name(std::move(key)) {
    if constexpr (std::is_same_v<Number, bool>) {
      value = number ? "true" : "false";
    } else {
      // Unlike to_string, to_chars ignores the locale and loses no digits.
      char digits[64];
      value.assign(digits, std::to_chars(digits, digits + sizeof digits, number).ptr);
    }
  }

  std::string name;
  std::string value;

 private:
  static const char* non_null(const char* text) {
    if (!text) detail::throw_invalid("an option's name or value is NULL");
    return text;
  }
};

using Options = std::vector<Option>;

namespace detail {

/// The options as a C array, which points into their strings.
inline std::vector<tilecache_option> to_c(const Options& options) {
  std::vector<tilecache_option> raw;
  for (const Option& option : options) raw.push_back({option.name.c_str(), option.value.c_str()});
  return raw;
}

}  // namespace detail
}  // namespace tilecache

#endif  // TILECACHE_OPTIONS_HPP
