add_library(test_support STATIC job.c pattern_call.c network.c rank.c skips.c trial.c ../../cli/bench/elements.c
                                ../../cli/bench/pattern.c)
target_include_directories(test_support PUBLIC .. ../.. ../../include)
target_compile_definitions(test_support PUBLIC BUILD_DIR="${CMAKE_BINARY_DIR}"
                                        PRIVATE TESTS_DIR="${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(test_support PUBLIC ${CMOCKA} Threads::Threads m)

add_library(wire_peer STATIC wire_peer.c)
target_link_libraries(wire_peer PRIVATE test_support tutti_internals)

# The rest are the programs and plugins that tests start or load.
add_executable(trace_player programs/player.c)
target_link_libraries(trace_player PRIVATE test_support tutti_internals)

add_executable(skipping_test programs/skipping_test.c)
target_link_libraries(skipping_test PRIVATE test_support)

foreach(version 3 4 5 6 7 8)
  add_library(nccl-profiler-recorder${version} MODULE programs/recorder.c)
  target_compile_definitions(nccl-profiler-recorder${version} PRIVATE VERSION=${version})
endforeach()

add_library(forcing_tuner MODULE programs/forcing_tuner.c)
target_include_directories(forcing_tuner PRIVATE ../../include)
set_target_properties(forcing_tuner PROPERTIES PREFIX "")

# The scripted tuner, once for each range of versions that it exports.
add_custom_target(scripted_tuners)
foreach(range 11 22 33 44 55 66 77 14 88)
  string(SUBSTRING ${range} 0 1 oldest)
  string(SUBSTRING ${range} 1 1 newest)
  add_library(nccl-tuner-scripted${range} MODULE programs/scripted.c)
  target_compile_definitions(nccl-tuner-scripted${range} PRIVATE OLDEST=${oldest} NEWEST=${newest})
  target_include_directories(nccl-tuner-scripted${range} PRIVATE ../../include)
  add_dependencies(scripted_tuners nccl-tuner-scripted${range})
endforeach()
