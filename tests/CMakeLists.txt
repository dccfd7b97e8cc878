find_library(CMOCKA cmocka)
find_package(Python3 COMPONENTS Interpreter REQUIRED)
if(NOT CMOCKA)
  message(FATAL_ERROR "The tests need cmocka (libcmocka-dev or libcmocka-devel)")
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)

# Without atexit_sleep_ms, ThreadSanitizer would pause for a second at the end of every process that has threads.
set(test_environment
    NCCL_SOCKET_IFNAME=lo TUTTI_BUILD=${CMAKE_BINARY_DIR} TUTTI_SANITIZE=${TUTTI_SANITIZE} CC=${CMAKE_C_COMPILER}
    PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR} PYTHONDONTWRITEBYTECODE=1 TSAN_OPTIONS=atexit_sleep_ms=0)

# Registers a command with CTest, labelled with the folder under tests/ that holds it.
function(tutti_test name)
  # These take minutes under ThreadSanitizer, and what they test has one thread.
  if(TUTTI_SANITIZE STREQUAL "thread" AND name MATCHES "^test_(schedules|results|tune.*|compare|trace_(sources|findings)|sweep|plugin)$")
    return()
  endif()
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 LABELS ${folder} ENVIRONMENT "${test_environment}")
endfunction()

# Builds a test from each C file that matches, and links it with the libraries that follow.
function(tutti_c_tests pattern)
  file(GLOB sources CONFIGURE_DEPENDS ${pattern})
  foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support ${ARGN})
    tutti_test(${name} ${name})
  endforeach()
endfunction()

function(tutti_python_tests)
  file(GLOB scripts CONFIGURE_DEPENDS ${ARGN})
  foreach(script ${scripts})
    get_filename_component(name ${script} NAME_WE)
    tutti_test(${name} ${Python3_EXECUTABLE} ${script} -v)
  endforeach()
endfunction()

# integration/ needs other people's programs, so it has make targets of its own.
foreach(folder support unit api cli plugins python gpu nccl fuzz ofi)
  add_subdirectory(${folder})
endforeach()
