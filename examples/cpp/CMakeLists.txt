cmake_minimum_required(VERSION 3.14)
project(scan CXX)

find_package(tilecache 0.1 REQUIRED)
add_executable(scan scan.cpp)
target_link_libraries(scan PRIVATE tilecache::tilecache)
