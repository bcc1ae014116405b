# What pack-tarball adds to an install, as a component for each kind of tarball.

# The full one has the example, to try it with.
set_target_properties(gla_caption PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                      INSTALL_RPATH "$ORIGIN;$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
if(GLA_WITH_VIPS)
  install(TARGETS gla_caption RUNTIME COMPONENT full EXCLUDE_FROM_ALL)
endif()

# The pixels-only one has a libgla of its own. These libraries are linked in and hidden, so it cannot
# clash with a program's own OpenSSL. Debian's libjansson.a cannot go into a shared library.
foreach(name crypto utf8proc)
  find_library(GLA_STATIC_${name} lib${name}.a HINTS ${${name}_LIBDIR})
  if(NOT GLA_STATIC_${name})
    message(STATUS "WITHOUT the target gla_pixels, which needs lib${name}.a")
    return()
  endif()
  list(APPEND archives ${GLA_STATIC_${name}})
endforeach()
add_objects(gla_pixel_objects EXCLUDE_FROM_ALL ${photo_sources})
add_libgla(gla_pixels EXCLUDE_FROM_ALL $<TARGET_OBJECTS:gla_objects>)
add_dependencies(gla_pixels gla_objects)
target_link_libraries(gla_pixels PRIVATE gla_pixel_objects ${archives} PkgConfig::jansson
                                         Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(gla_pixels PROPERTIES LIBRARY_OUTPUT_DIRECTORY pixels)
install(TARGETS gla_pixels LIBRARY COMPONENT pixels EXCLUDE_FROM_ALL)
