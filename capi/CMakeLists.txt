cmake_minimum_required(VERSION 3.18)

get_filename_component(package ${CMAKE_CURRENT_SOURCE_DIR}/../gla ABSOLUTE)
set(kernels ${package}/kernels)

# The Python package is the one source of these two.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${package}/version.py)
file(READ ${package}/version.py versions)
string(REGEX MATCH "PREPROCESSING = \"([^\"]+)\"" _ "${versions}")
set(preprocessing ${CMAKE_MATCH_1})
string(REGEX MATCH "VERSION = \"([0-9]+\\.[0-9]+\\.[0-9]+)" _ "${versions}")

project(gla VERSION ${CMAKE_MATCH_1} LANGUAGES C CXX
        DESCRIPTION "Image captions from a gla bundle")
include(GNUInstallDirs)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options(-Wall -Wextra)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(vips IMPORTED_TARGET vips>=8.13 lcms2)
pkg_check_modules(microhttpd IMPORTED_TARGET libmicrohttpd>=0.9.71)
find_program(GLA_NVCC nvcc PATHS /usr/local/cuda/bin)

# AUTO is on when found. ON makes a missing one an error.
function(optional_part name found what)
  set(${name} AUTO CACHE STRING "${what}: AUTO, ON or OFF")
  if(${name} AND NOT found AND NOT ${name} STREQUAL AUTO)
    message(FATAL_ERROR "${name} is ${${name}}, but ${what} was not found")
  elseif(${name} AND found)
    set(${name} ON PARENT_SCOPE)
    message(STATUS "With ${what}")
  else()
    set(${name} OFF PARENT_SCOPE)
    message(STATUS "WITHOUT ${what}")
  endif()
endfunction()
optional_part(GLA_WITH_VIPS "${vips_FOUND}" "libvips, to decode photos")
optional_part(GLA_WITH_CUDA "${GLA_NVCC}" "nvcc, for GPUs")
optional_part(GLA_WITH_SERVICE "${microhttpd_FOUND}" "libmicrohttpd, for the example service")

function(add_objects name)
  add_library(${name} OBJECT ${ARGN})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON
                        CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(${name} PUBLIC include src ${package})
  # As in setup.py, so that the kernels give the same bits here as in Python.
  target_compile_options(${name} PRIVATE -ffp-contract=off)
endfunction()

function(add_libgla name)
  add_library(${name} SHARED ${ARGN})
  set(exports ${PROJECT_SOURCE_DIR}/cmake/gla.map)
  # SOVERSION changes only if a released header stops working.
  set_target_properties(${name} PROPERTIES OUTPUT_NAME gla SOVERSION 1 LINK_DEPENDS ${exports}
                        INSTALL_RPATH "$ORIGIN/gla" INSTALL_RPATH_USE_LINK_PATH ON
                        BUILD_WITH_INSTALL_RPATH ON)
  # libvips cannot be unloaded. The old tag, DT_RPATH, also serves the libraries that libgla's own
  # libraries need, so a tarball can hold them all unaltered.
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete
                      LINKER:--as-needed LINKER:--disable-new-dtags)
endfunction()

include(cmake/onnxruntime.cmake)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp src/bundle/*.cpp src/runtime/*.cpp
     ${kernels}/core/*.cpp ${kernels}/cpu/*.cpp)
list(FILTER sources EXCLUDE REGEX "abi\\.cpp$") # the edge for Python
add_objects(gla_objects ${sources})
target_include_directories(gla_objects SYSTEM PRIVATE ${onnxruntime_include})
target_compile_definitions(
  gla_objects PRIVATE GLA_VERSION="${PROJECT_VERSION}" GLA_PREPROCESSING="${preprocessing}"
                      GLA_ONNXRUNTIME_LIBRARY="${onnxruntime_in_place}")
target_link_libraries(gla_objects PUBLIC PkgConfig::jansson PkgConfig::crypto PkgConfig::utf8proc
                                         Threads::Threads ${CMAKE_DL_LIBS})
if(GLA_WITH_CUDA)
  include(cmake/cuda.cmake)
else()
  target_sources(gla_objects PRIVATE src/no_cuda/gpu.cpp)
endif()

# Compiled as one, the host code takes half the time. The kernels must stay apart: each has an
# instruction set of its own.
file(GLOB host_sources src/*.cpp src/bundle/*.cpp src/runtime/*.cpp src/cuda/decoder.cpp
     src/cuda/driver.cpp)
list(FILTER host_sources EXCLUDE REGEX "/api\\.cpp$")
set_source_files_properties(${host_sources} PROPERTIES UNITY_GROUP host)
set_target_properties(gla_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

# Apart from the rest, which the pixels-only library shares.
file(GLOB photo_sources CONFIGURE_DEPENDS src/photos/*.cpp)
add_objects(gla_photo_objects ${photo_sources})
if(GLA_WITH_VIPS)
  target_compile_definitions(gla_photo_objects PRIVATE GLA_WITH_VIPS)
  target_link_libraries(gla_photo_objects PUBLIC PkgConfig::vips)
endif()

add_libgla(gla)
add_library(gla::gla ALIAS gla)
target_link_libraries(gla PRIVATE gla_objects gla_photo_objects)
target_include_directories(gla INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
include(cmake/install.cmake)

add_executable(gla_caption examples/caption.c)
target_link_libraries(gla_caption gla::gla)
include(cmake/dist.cmake)
if(GLA_WITH_SERVICE)
  add_executable(gla_serve examples/serve.c)
  target_link_libraries(gla_serve gla::gla PkgConfig::microhttpd PkgConfig::jansson
                        Threads::Threads)
endif()

add_subdirectory(triton)

option(GLA_FUZZER "Build fuzz_bundle; needs clang" OFF)
if(GLA_FUZZER)
  target_compile_options(gla_objects PRIVATE -fsanitize=fuzzer-no-link)
  target_compile_options(gla_photo_objects PRIVATE -fsanitize=fuzzer-no-link)
  add_executable(fuzz_bundle ../tests/capi/fuzz_bundle.cpp)
  target_link_libraries(fuzz_bundle gla_objects gla_photo_objects)
  target_link_options(fuzz_bundle PRIVATE -fsanitize=fuzzer)
endif()
