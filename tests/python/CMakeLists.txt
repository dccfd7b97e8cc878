# An ordinary interpreter cannot load a library that was built with sanitizers.
if(NOT TUTTI_SANITIZE)
  tutti_test(test_binding ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_binding.py -v)
endif()
