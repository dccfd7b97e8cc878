# The readers and the search, without the command around them. A fuzzer takes a seed and a number of rounds.
file(GLOB sources CONFIGURE_DEPENDS ../../cli/results/*.c ../../cli/tune/*.c ../../cli/chart/*.c)
list(FILTER sources EXCLUDE REGEX "/(command|verify)\\.c$")
add_executable(fuzz_results fuzz_results.c ${sources} ../../cli/directory.c ../../cli/memory.c ../../cli/log_line.c)
target_include_directories(fuzz_results PRIVATE ${JANSSON_INCLUDE})
target_link_libraries(fuzz_results PRIVATE test_support tutti_internals tuner_files ${JANSSON})
set_target_properties(fuzz_results PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
tutti_test(fuzz_results fuzz_results)
