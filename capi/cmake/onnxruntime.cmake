# Finds ONNX Runtime, which libgla loads at run time and does not link.
option(GLA_COPY_ONNXRUNTIME "Install a copy of ONNX Runtime; OFF loads it from where it is now" ON)
set(ONNXRUNTIME_ROOT "" CACHE PATH "An ONNX Runtime release: the folder of its include/ and lib/")
unset(onnxruntime_include CACHE)
unset(onnxruntime_library CACHE)
find_path(onnxruntime_include onnxruntime_c_api.h HINTS ${ONNXRUNTIME_ROOT}/include
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(onnxruntime_library NAMES libonnxruntime.so.1 onnxruntime
             HINTS ${ONNXRUNTIME_ROOT}/lib ${ONNXRUNTIME_ROOT}/lib64)
if(NOT onnxruntime_include)
  message(FATAL_ERROR "ONNX Runtime's headers were not found; set ONNXRUNTIME_ROOT (docs/c-api.md)")
endif()

# libgla looks in the folder gla/ beside itself. In the build, that holds links.
set(onnxruntime_links ${PROJECT_BINARY_DIR}/gla)
set(onnxruntime_in_place "")
file(GLOB old_links ${onnxruntime_links}/libonnxruntime*.so*)
foreach(link IN LISTS old_links)
  file(REMOVE ${link})
endforeach()
if(NOT onnxruntime_library)
  message(STATUS "WITHOUT a copy of ONNX Runtime: libgla will look on the loader's path")
elseif(NOT GLA_COPY_ONNXRUNTIME)
  set(onnxruntime_in_place ${onnxruntime_library})
else()
  get_filename_component(folder ${onnxruntime_library} DIRECTORY)
  # A GPU build loads its providers from its own folder.
  file(GLOB providers ${folder}/libonnxruntime_providers_*.so)
  file(MAKE_DIRECTORY ${onnxruntime_links})
  foreach(library IN LISTS onnxruntime_library providers)
    get_filename_component(name ${library} NAME)
    string(REGEX REPLACE "^libonnxruntime\\.so$" libonnxruntime.so.1 name ${name})
    get_filename_component(library ${library} REALPATH)
    file(CREATE_LINK ${library} ${onnxruntime_links}/${name} SYMBOLIC)
    install(PROGRAMS ${library} DESTINATION ${CMAKE_INSTALL_LIBDIR}/gla RENAME ${name})
  endforeach()
  install(FILES ${folder}/../LICENSE ${folder}/../ThirdPartyNotices.txt
          DESTINATION ${CMAKE_INSTALL_DOCDIR}/licenses/onnxruntime OPTIONAL)
endif()
