# Gives tilecache::tilecache, the shared library, and tilecache::static.
if(NOT TARGET tilecache::tilecache)
  get_filename_component(_tilecache "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(tilecache::tilecache SHARED IMPORTED)
  add_library(tilecache::static STATIC IMPORTED)
  set_target_properties(tilecache::tilecache PROPERTIES
    IMPORTED_LOCATION "${_tilecache}/lib/libtilecache.so.@VERSION@"
    IMPORTED_SONAME libtilecache.so.0)
  set_target_properties(tilecache::static PROPERTIES
    IMPORTED_LOCATION "${_tilecache}/lib/libtilecache.a"
    INTERFACE_LINK_LIBRARIES "pthread;dl;m")
  set_target_properties(tilecache::tilecache tilecache::static PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_tilecache}/include")
  if(CMAKE_CXX_COMPILER_LOADED)
    set_property(TARGET tilecache::tilecache tilecache::static
      PROPERTY INTERFACE_COMPILE_FEATURES cxx_std_17)
  endif()
  unset(_tilecache)
endif()
