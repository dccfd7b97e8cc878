# Only the first runs in make test. The others need libfabric, and make test-ofi runs them through suite.py.
add_executable(check_ofi_declarations check_declarations.c)
target_include_directories(check_ofi_declarations PRIVATE ../../src)
target_link_libraries(check_ofi_declarations PRIVATE test_support)
tutti_test(check_ofi_declarations check_ofi_declarations)
set_tests_properties(check_ofi_declarations PROPERTIES SKIP_RETURN_CODE 77)

add_executable(test_fabric test_fabric.c)
target_link_libraries(test_fabric PRIVATE test_support tutti)
