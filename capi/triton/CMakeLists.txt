# The backend for Triton Inference Server (docs/serving.md). It sees only libgla's public header.
set(TRITON_INCLUDE "" CACHE PATH "The folder that holds triton/core/tritonbackend.h")
set(chosen ${TRITON_INCLUDE} $ENV{TRITON_INCLUDE} /opt/tritonserver/include)
list(GET chosen 0 headers)
get_filename_component(headers ${headers} ABSOLUTE BASE_DIR ${PROJECT_SOURCE_DIR}/..)
if(CMAKE_CXX_FLAGS MATCHES -fsanitize=)
  return() # the server cannot load a sanitized library
endif()
set(can_build OFF)
if(GLA_WITH_VIPS AND EXISTS ${headers}/triton/core/tritonbackend.h)
  set(can_build ON)
endif()
optional_part(GLA_WITH_TRITON ${can_build} "Triton's headers and libvips, for the Triton backend")
if(NOT GLA_WITH_TRITON)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(triton_gla MODULE ${sources})
target_include_directories(triton_gla SYSTEM PRIVATE ${headers})
# Triton's own functions stay undefined, and the server supplies them as it loads the backend.
target_link_libraries(triton_gla PRIVATE gla::gla PkgConfig::jansson PkgConfig::crypto
                                         Threads::Threads)
target_link_options(triton_gla PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(
  triton_gla PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                        LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/backends/gla
                        INSTALL_RPATH $ORIGIN/../../${CMAKE_INSTALL_LIBDIR})

# Installed only on request, with --component triton, into the prefix that holds libgla.
install(TARGETS triton_gla DESTINATION backends/gla COMPONENT triton EXCLUDE_FROM_ALL)
