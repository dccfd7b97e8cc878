tutti_c_tests(test_*.c tutti tuner_files ${CMAKE_DL_LIBS})
tutti_python_tests(test_*.py)
foreach(name test_tuner_host test_tuner_kit test_tuner_files)
  add_dependencies(${name} tuners scripted_tuners)
endforeach()

add_executable(trace_replay replay.c)
target_link_libraries(trace_replay PRIVATE test_support tutti ${CMAKE_DL_LIBS})
