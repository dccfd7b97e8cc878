# The simulated driver has the real one's soname, in a folder of its own.
file(GLOB sources CONFIGURE_DEPENDS simulated/*.c)
add_library(simulated_cuda SHARED ${sources})
target_include_directories(simulated_cuda PRIVATE ../../src)
target_compile_options(simulated_cuda PRIVATE -fvisibility=hidden)
target_link_libraries(simulated_cuda PRIVATE Threads::Threads)
set_target_properties(simulated_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/simulated)

file(GLOB sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source} gpu.c)
  target_include_directories(${name} PRIVATE ../../src)
  target_link_libraries(${name} PRIVATE test_support tutti ${CMAKE_DL_LIBS})
  add_dependencies(${name} simulated_cuda)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
  tutti_test(${name} ${name})
endforeach()

# Only the header is needed, so FindCUDAToolkit, which wants a compiler, is of no use.
find_path(CUDA_HEADER_FOLDER cuda.h PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include
          HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_PATH PATHS /usr/local/cuda)
add_executable(check_cuda_declarations check_declarations.c)
target_include_directories(check_cuda_declarations PRIVATE ../../src)
if(CUDA_HEADER_FOLDER)
  target_include_directories(check_cuda_declarations SYSTEM PRIVATE ${CUDA_HEADER_FOLDER})
endif()
set_target_properties(check_cuda_declarations PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
tutti_test(check_cuda_declarations check_cuda_declarations)
set_tests_properties(check_cuda_declarations PROPERTIES SKIP_RETURN_CODE 77)
