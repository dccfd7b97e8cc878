# Each C file here is a benchmark, built only when asked for as bench_NAME. The target benchmarks builds them all.
add_custom_target(benchmarks)
file(GLOB sources CONFIGURE_DEPENDS *.c)
if(NOT TUTTI_TESTS)
  list(FILTER sources EXCLUDE REGEX "/detection\\.c$")  # which runs its jobs as the tests do
endif()
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(bench_${name} PRIVATE tutti tutti_internals m)
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bench)
  add_dependencies(benchmarks bench_${name})
endforeach()

if(TUTTI_TESTS)
  target_link_libraries(bench_detection PRIVATE test_support tutti)
endif()
