cmake_minimum_required(VERSION 3.16)
project(rocshmem NONE)

option(USE_EXTERNAL_MPI "" ON)
if(BUILD_UNIT_TESTS OR USE_EXTERNAL_MPI OR NOT GPU_TARGETS)
  message(FATAL_ERROR "it would download googletest, link MPI or look for a GPU")
endif()
if(NOT EXISTS /usr/include/libnuma-dev.h)
  message(FATAL_ERROR "it would have no backend for any network card")
endif()

add_custom_target(rocshmem ALL
  COMMAND $ENV{ROCM_PATH}/bin/hipcc --offload-arch=${GPU_TARGETS} -c ${CMAKE_SOURCE_DIR}/rocshmem.hip -o rocshmem.o
  COMMAND ar rcs librocshmem.a rocshmem.o)
install(FILES ${CMAKE_BINARY_DIR}/librocshmem.a DESTINATION lib)
