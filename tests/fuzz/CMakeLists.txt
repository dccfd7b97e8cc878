# A fuzzer takes a seed and a number of rounds. Without them it runs briefly, from a fixed seed.
tutti_c_tests(fuzz_*.c wire_peer tutti_internals)

# The readers and the search, without the command around them.
file(GLOB sources CONFIGURE_DEPENDS ../../cli/results/*.c ../../cli/tune/*.c ../../cli/chart/*.c)
list(FILTER sources EXCLUDE REGEX "/(command|verify|workload_read|workload_sweep)\\.c$")
foreach(module directory gzip log_line memory names text_set variables)
  list(APPEND sources ../../cli/${module}.c)
endforeach()
target_sources(fuzz_results PRIVATE ${sources})
target_link_libraries(fuzz_results PRIVATE tuner_files command_libraries)
