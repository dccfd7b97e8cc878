add_executable(test_loader_fallback test_fallback.c)
target_link_libraries(test_loader_fallback PRIVATE test_support tutti_loader)
tutti_test(test_loader_fallback test_loader_fallback)

add_executable(loader_probe probe.c)
add_executable(loader_example ../../loader/example.c)
target_link_libraries(loader_probe PRIVATE tutti_loader ${CMAKE_DL_LIBS})
target_link_libraries(loader_example PRIVATE tutti_loader)
set_target_properties(test_loader_fallback loader_probe loader_example PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
if(TUTTI_LOADER)
  tutti_test(test_loader ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_loader.py -v)
endif()
