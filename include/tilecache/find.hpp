// Listing and reading files. A path may be a URL.

#ifndef TILECACHE_FIND_HPP
#define TILECACHE_FIND_HPP

#include <string>
#include <vector>

#include "detail.hpp"

namespace tilecache {

/// The sorted slides in a folder and its subfolders, or that match a glob. See
/// tilecache_slides_find().
inline std::vector<std::string> find_slides(const std::string& path) {
  return detail::split(detail::call_for_text(tilecache_slides_find, path.c_str()), '\0');
}

/// Like find_slides(), but lists files of every kind. See tilecache_files_find().
inline std::vector<std::string> find_files(const std::string& path) {
  return detail::split(detail::call_for_text(tilecache_files_find, path.c_str()), '\0');
}

/// Whether `path` is a folder or a glob, not a single file. See tilecache_is_listing().
inline bool is_listing(const std::string& path) {
  return detail::call<bool>(tilecache_is_listing, path.c_str());
}

/// The canonical form of a path or URL. See tilecache_path_normalise().
inline std::string normalise_path(const std::string& path, bool* is_url = nullptr) {
  return detail::call_for_text(tilecache_path_normalise, path.c_str(), is_url);
}

/// A path or URL without its secrets, for messages. See tilecache_path_redact().
inline std::string redact_path(const std::string& path) {
  return detail::call_for_text(tilecache_path_redact, path.c_str());
}

/// The whole contents of a file. See tilecache_file_read().
inline std::string read_file(const std::string& path) {
  return detail::call_for_text(tilecache_file_read, path.c_str());
}

}  // namespace tilecache

#endif  // TILECACHE_FIND_HPP
