cmake_minimum_required(VERSION 3.19)
project(mori NONE)

if(BUILD_UMBP)
  message(FATAL_ERROR "UMBP needs gRPC and SPDK")
endif()
foreach(needed ${CMAKE_SOURCE_DIR}/3rdparty/spdlog/README ${CMAKE_SOURCE_DIR}/3rdparty/msgpack-c/README
               /usr/include/libpci-dev.h /usr/include/libibverbs-dev.h)
  if(NOT EXISTS ${needed})
    message(FATAL_ERROR "${needed} is missing")
  endif()
endforeach()

list(TRANSFORM GPU_TARGETS PREPEND --offload-arch=)
add_custom_target(pybinds ALL COMMAND /opt/rocm/bin/hipcc ${GPU_TARGETS} -DMODULE=libmori_pybinds -shared
                  /opt/rocm/include/kernel_module.hip -Wl,--no-as-needed -lpci -libverbs -o ${OUTPUT})
