# Tests and fuzzers that speak the wire protocols themselves. A fuzzer takes a seed and a number of rounds.
file(GLOB sources CONFIGURE_DEPENDS test_*.c fuzz_*.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source} peer.c)
  target_link_libraries(${name} PRIVATE test_support tutti_internals)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
  tutti_test(${name} ${name})
endforeach()
