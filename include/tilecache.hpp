// The C++17 interface of libtilecache: a header-only wrapper of every function in tilecache.h.
// Start with tilecache::Cache, in tilecache/cache.hpp. The comment of each wrapper names its C
// function, which tilecache.h documents in full.
//
// Errors     A failure throws tilecache::Error.
// Ownership  Objects release themselves, and keep alive whatever they need. For example, a Patch
//            shares its Image, and Batches shares its Cache. Copies of a Cache, an Image or a View
//            are cheap, and share one C object, which get() returns.
// Pixels     A call that reads pixels returns a vector of exactly the right length. Its overload
//            with `buffer` and `buffer_size` (in bytes) writes into your memory instead.
// Threads    The rules for threads and fork are those of tilecache.h.

#ifndef TILECACHE_HPP
#define TILECACHE_HPP

#include "tilecache.h"
#include "tilecache/batches.hpp"
#include "tilecache/blocks.hpp"
#include "tilecache/cache.hpp"
#include "tilecache/error.hpp"
#include "tilecache/find.hpp"
#include "tilecache/grid.hpp"
#include "tilecache/image.hpp"
#include "tilecache/masks.hpp"
#include "tilecache/measure.hpp"
#include "tilecache/options.hpp"
#include "tilecache/order.hpp"
#include "tilecache/pipeline.hpp"
#include "tilecache/stitcher.hpp"
#include "tilecache/tissue.hpp"
#include "tilecache/transform.hpp"
#include "tilecache/view.hpp"

#endif  // TILECACHE_HPP
