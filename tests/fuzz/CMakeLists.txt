# A fuzzer takes a seed and a number of rounds. Without them it runs briefly, from a fixed seed.
tutti_c_tests(fuzz_*.c wire_peer tutti_internals)

# The readers and the search, without the command around them.
file(GLOB sources CONFIGURE_DEPENDS ../../cli/results/*.c ../../cli/tune/*.c ../../cli/chart/*.c)
list(FILTER sources EXCLUDE REGEX "/(command|verify)\\.c$")
target_sources(fuzz_results PRIVATE ${sources} ../../cli/directory.c ../../cli/memory.c ../../cli/log_line.c)
target_include_directories(fuzz_results PRIVATE ${JANSSON_INCLUDE})
target_link_libraries(fuzz_results PRIVATE tuner_files ${JANSSON})
