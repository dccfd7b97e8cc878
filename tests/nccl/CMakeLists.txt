# The rig in which make test-nccl runs NVIDIA's library. Only that target builds it, and nothing installs it.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/nccl)

add_library(rig_machine MODULE EXCLUDE_FROM_ALL rig/machine.c)
set_target_properties(rig_machine PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1)
target_include_directories(rig_machine PRIVATE ..)

add_executable(nccl_job EXCLUDE_FROM_ALL rig/cuda.c rig/job.c rig/kernel.c rig/patch.c rig/polling.c)
set_target_properties(nccl_job PROPERTIES ENABLE_EXPORTS ON)
target_include_directories(nccl_job PRIVATE .. ../.. ../../include)
target_link_libraries(nccl_job PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(nccl_job rig_machine)

foreach(name tuner-avoiding tuner-wrong profiler-wrong)
  add_library(nccl-${name} MODULE EXCLUDE_FROM_ALL plugins/${name}.c)
  target_include_directories(nccl-${name} PRIVATE ../../include)
  target_link_libraries(nccl-${name} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(nccl_job nccl-${name})
endforeach()
