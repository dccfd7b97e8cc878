# These run on the simulated driver and on fake GPUs. make test-gpu runs real/.
add_library(gpu_support STATIC gpu.c)
target_include_directories(gpu_support PUBLIC ../../src)
target_link_libraries(gpu_support PUBLIC test_support tutti ${CMAKE_DL_LIBS})
add_dependencies(gpu_support simulated_cuda)
tutti_c_tests(test_*.c gpu_support)
tutti_python_tests(test_*.py fake/test_*.py)

# Only the header is needed, so FindCUDAToolkit, which wants a compiler, is of no use.
find_path(CUDA_HEADER_FOLDER cuda.h PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include
          HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_PATH PATHS /usr/local/cuda)
add_executable(check_cuda_declarations check_declarations.c)
target_include_directories(check_cuda_declarations PRIVATE ../../src)
target_link_libraries(check_cuda_declarations PRIVATE test_support)
if(CUDA_HEADER_FOLDER)
  target_include_directories(check_cuda_declarations SYSTEM PRIVATE ${CUDA_HEADER_FOLDER})
endif()
tutti_test(check_cuda_declarations check_cuda_declarations)
set_tests_properties(check_cuda_declarations PROPERTIES SKIP_RETURN_CODE 77)
