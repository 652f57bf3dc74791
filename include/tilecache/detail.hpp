// Helpers for calling C and owning its results. Nothing here is a public interface.

#ifndef TILECACHE_DETAIL_HPP
#define TILECACHE_DETAIL_HPP

#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "error.hpp"

namespace tilecache::detail {

/// Calls a C function whose last parameter is its output, and returns that output.
template <class Output, class Function, class... Arguments>
Output call(Function function, Arguments... arguments) {
  Output output{};
  check(function(arguments..., &output));
  return output;
}

/// Frees a tilecache_bytes at the end of a scope.
using BytesGuard = std::unique_ptr<tilecache_bytes, void (*)(tilecache_bytes*)>;

/// Copies bytes from the library into a string or a vector, and frees them.
template <class Container>
Container take(tilecache_bytes bytes) {
  BytesGuard guard(&bytes, tilecache_bytes_free);
  return Container(bytes.data, bytes.data + bytes.size);
}

/// Calls a C function that outputs a tilecache_bytes, and returns a copy as a string.
template <class Function, class... Arguments>
std::string call_for_text(Function function, Arguments... arguments) {
  return take<std::string>(call<tilecache_bytes>(function, arguments...));
}

/// Calls a C function that outputs a tilecache_bytes, and returns a copy as a vector.
template <class Function, class... Arguments>
std::vector<std::uint8_t> call_for_bytes(Function function, Arguments... arguments) {
  return take<std::vector<std::uint8_t>>(call<tilecache_bytes>(function, arguments...));
}

/// Like call_for_bytes(), for bytes that hold an array of `Value`.
template <class Value, class Function, class... Arguments>
std::vector<Value> call_for_values(Function function, Arguments... arguments) {
  auto bytes = call_for_bytes(function, arguments...);
  std::vector<Value> values(bytes.size() / sizeof(Value));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

template <class Container>
std::optional<Container> unless_empty(Container container) {
  if (container.empty()) return std::nullopt;
  return container;
}

/// Splits text at each `separator`. A separator at the very end starts no further part.
inline std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  for (std::size_t start = 0; start < text.size(); start += parts.back().size() + 1) {
    parts.push_back(text.substr(start, text.find(separator, start) - start));
  }
  return parts;
}

[[noreturn]] inline void throw_invalid(const std::string& message) {
  throw Error(TILECACHE_ERROR_INVALID_ARGUMENT, message);
}

/// Shared ownership of a C object. An empty or moved-from Handle makes calls throw, not crash.
template <class Object, void (*close)(Object*)>
class Handle {
 public:
  Handle() = default;
  /// Takes ownership of `object`. `dependency` is kept alive until the object has been closed.
  explicit Handle(Object* object, std::shared_ptr<const void> dependency = nullptr)
      : object_(object, [dependency = std::move(dependency)](Object* owned) { close(owned); }) {}

  /// The C object, which stays valid while this wrapper or a copy of it exists.
  Object* get() const noexcept { return object_.get(); }

 protected:
  std::shared_ptr<Object> object_;
};

/// A Handle that cannot be copied, for a C object with mutable state.
template <class Object, void (*close)(Object*)>
class UniqueHandle : public Handle<Object, close> {
 public:
  using Handle<Object, close>::Handle;
  UniqueHandle() = default;
  UniqueHandle(UniqueHandle&&) = default;
  UniqueHandle& operator=(UniqueHandle&&) = default;
};

}  // namespace tilecache::detail

#endif  // TILECACHE_DETAIL_HPP
