# test_cuda for make test-gpu, with this folder's cmocka.h in place of the library.
set(support ../../support)
add_executable(test_cuda_real ../test_cuda.c ../gpu.c ${support}/job.c ${support}/pattern_call.c ${support}/rank.c
                              ${support}/trial.c ../../../cli/bench/elements.c ../../../cli/bench/pattern.c)
set_target_properties(test_cuda_real PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
target_include_directories(test_cuda_real PRIVATE . ../.. ../../.. ../../../include ../../../src)
target_compile_definitions(test_cuda_real PRIVATE BUILD_DIR="${CMAKE_BINARY_DIR}")
target_link_libraries(test_cuda_real PRIVATE tutti Threads::Threads m ${CMAKE_DL_LIBS})
