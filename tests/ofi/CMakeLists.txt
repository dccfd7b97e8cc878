# Only the first runs in make test. The others need libfabric, and make test-ofi runs them through suite.py.
add_executable(check_ofi_declarations check_declarations.c)
target_include_directories(check_ofi_declarations PRIVATE ../../src)
# Unlike __has_include, this notices headers that are installed after the first build.
find_path(LIBFABRIC_HEADER_FOLDER rdma/fabric.h)
if(LIBFABRIC_HEADER_FOLDER)
  target_include_directories(check_ofi_declarations SYSTEM PRIVATE ${LIBFABRIC_HEADER_FOLDER})
  target_compile_definitions(check_ofi_declarations PRIVATE HAS_LIBFABRIC_HEADERS)
endif()
target_link_libraries(check_ofi_declarations PRIVATE test_support)
tutti_test(check_ofi_declarations check_ofi_declarations)
set_tests_properties(check_ofi_declarations PROPERTIES SKIP_RETURN_CODE 77)

add_executable(test_fabric test_fabric.c)
target_link_libraries(test_fabric PRIVATE test_support tutti)
