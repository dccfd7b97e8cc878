# These tests reach into the library's modules.
tutti_c_tests(test_*.c wire_peer tutti_internals)
tutti_python_tests(test_*.py)

# The script emulated/avx512 builds this for itself. The target tells clang-tidy how to read it.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(bare_kernels OBJECT EXCLUDE_FROM_ALL emulated/bare_kernels.c)
  target_include_directories(bare_kernels PRIVATE .. ../../src)
endif()
