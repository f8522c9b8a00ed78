cmake_minimum_required(VERSION 3.26)
project(vllm_extensions NONE)

if(NOT EXISTS "$ENV{TRITON_KERNELS_SRC_DIR}/matmul.py")
  message(FATAL_ERROR "TRITON_KERNELS_SRC_DIR does not hold the package triton_kernels, so it would be cloned")
endif()

set(gpus $ENV{PYTORCH_ROCM_ARCH})
list(TRANSFORM gpus PREPEND --offload-arch=)
foreach(module _C _rocm_C)
  add_custom_target(${module} ALL COMMAND $ENV{ROCM_PATH}/bin/hipcc ${gpus} -DMODULE=${module} -shared
                    $ENV{ROCM_PATH}/include/kernel_module.hip -o ${OUTPUT}/${module}.abi3.so)
endforeach()
