# These tests see only what the shared library and the loader export.
tutti_c_tests(test_*.c tutti)
tutti_python_tests(test_*.py)
add_dependencies(test_disagreements forcing_tuner)
add_dependencies(test_determinism forcing_tuner)

tutti_c_tests(loader/test_*.c tutti_loader)
add_executable(loader_probe loader/probe.c)
add_executable(loader_example ../../loader/example.c)
target_link_libraries(loader_probe PRIVATE tutti_loader ${CMAKE_DL_LIBS})
target_link_libraries(loader_example PRIVATE tutti_loader)
if(TUTTI_LOADER)
  tutti_python_tests(loader/test_*.py)
endif()
