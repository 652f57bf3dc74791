# Defines tilecache::tilecache, the shared library, and tilecache::static if the static library is
# installed. Paths are relative to this file, so the installation can be moved.
if(NOT TARGET tilecache::tilecache)
  get_filename_component(_tilecache_prefix "${CMAKE_CURRENT_LIST_DIR}/@PREFIX@" ABSOLUTE)
  get_filename_component(_tilecache_libdir "${_tilecache_prefix}/@LIBDIR@" ABSOLUTE)
  get_filename_component(_tilecache_shared "${_tilecache_libdir}/libtilecache.so.0" REALPATH)

  set(_tilecache_targets tilecache::tilecache)
  add_library(tilecache::tilecache SHARED IMPORTED)
  set_target_properties(tilecache::tilecache PROPERTIES
    IMPORTED_LOCATION "${_tilecache_shared}"
    IMPORTED_SONAME libtilecache.so.0)

  if(EXISTS "${_tilecache_libdir}/libtilecache.a")
    list(APPEND _tilecache_targets tilecache::static)
    add_library(tilecache::static STATIC IMPORTED)
    set_target_properties(tilecache::static PROPERTIES
      IMPORTED_LOCATION "${_tilecache_libdir}/libtilecache.a"
      INTERFACE_LINK_LIBRARIES "pthread;dl;m")
  endif()

  set_property(TARGET ${_tilecache_targets}
    PROPERTY INTERFACE_INCLUDE_DIRECTORIES "${_tilecache_prefix}/include")
  if(CMAKE_CXX_COMPILER_LOADED)
    set_property(TARGET ${_tilecache_targets} PROPERTY INTERFACE_COMPILE_FEATURES cxx_std_17)
  endif()

  foreach(_tilecache_name prefix libdir shared targets)
    unset(_tilecache_${_tilecache_name})
  endforeach()
endif()
