cmake_minimum_required(VERSION 3.14)
project(tilecache_examples CXX)

find_package(tilecache 0.1 REQUIRED)
foreach(program augmented scan shuffled)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE tilecache::tilecache)
endforeach()
