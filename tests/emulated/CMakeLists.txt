# The script avx512 builds this for itself. The target tells clang-tidy how to read it.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(bare_kernels OBJECT EXCLUDE_FROM_ALL bare_kernels.c)
  target_include_directories(bare_kernels PRIVATE .. ../../src)
endif()
