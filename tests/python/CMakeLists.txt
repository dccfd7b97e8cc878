# An ordinary interpreter cannot load a library that was built with sanitizers. make test-torch runs pytorch/.
if(NOT TUTTI_SANITIZE)
  tutti_python_tests(test_*.py)
endif()
