# The CUDA decoder. nvcc only makes the fatbin: nothing of the toolkit is linked.
set(GLA_CUDA_ARCHITECTURES "75;80;90;100;120" CACHE STRING
    "GPUs to compile for, oldest first; the driver compiles the last one's PTX for any newer")

# nvcc is often a wrapper or a link, so ask it where its toolkit is.
execute_process(COMMAND ${GLA_NVCC} --dryrun -E -x cu /dev/null ERROR_VARIABLE nvcc_settings)
string(REGEX MATCH "INCLUDES=\"-I([^\"]+)\"" _ "${nvcc_settings}")
find_path(GLA_CUDA_INCLUDE cuda.h HINTS ${CMAKE_MATCH_1} REQUIRED)

foreach(architecture IN LISTS GLA_CUDA_ARCHITECTURES)
  list(APPEND targets -gencode=arch=compute_${architecture},code=sm_${architecture})
  set(newest compute_${architecture})
endforeach()
list(APPEND targets -gencode=arch=${newest},code=${newest})

set(fatbin ${PROJECT_BINARY_DIR}/kernels.fatbin)
file(GLOB device_sources CONFIGURE_DEPENDS ${kernels}/cuda/device/*)
add_custom_command(
  OUTPUT ${fatbin}
  COMMAND ${GLA_NVCC} -std=c++17 --fatbin --threads 0 ${targets} -o ${fatbin} ${kernels}/cuda/device/kernels.cu
  DEPENDS ${device_sources}
  VERBATIM)

file(GLOB cuda_sources CONFIGURE_DEPENDS src/cuda/*.cpp)
target_sources(gla_objects PRIVATE ${cuda_sources} ${kernels}/cuda/plan.cpp)
target_include_directories(gla_objects SYSTEM PRIVATE ${GLA_CUDA_INCLUDE})
set_source_files_properties(src/cuda/launcher.cpp PROPERTIES OBJECT_DEPENDS ${fatbin}
                            COMPILE_DEFINITIONS GLA_FATBIN="${fatbin}")
