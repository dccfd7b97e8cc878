find_library(CMOCKA cmocka)
find_package(Python3 COMPONENTS Interpreter REQUIRED)
if(NOT CMOCKA)
  message(FATAL_ERROR "The tests need cmocka (libcmocka-dev or libcmocka-devel)")
endif()

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support} ../cli/bench/elements.c ../cli/bench/pattern.c)
target_include_directories(test_support PUBLIC . .. ../include)
target_compile_definitions(test_support PUBLIC BUILD_DIR="${CMAKE_BINARY_DIR}")
target_link_libraries(test_support PUBLIC ${CMOCKA} Threads::Threads m)

function(tutti_test name)
  # These take minutes under ThreadSanitizer, and what they test has one thread.
  if(TUTTI_SANITIZE STREQUAL "thread" AND name MATCHES "^test_(schedules|results|tune|sweep|plugin)$")
    return()
  endif()
  # Without atexit_sleep_ms, it would pause for a second at the end of every process that has threads.
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT
    "NCCL_SOCKET_IFNAME=lo;TUTTI_BUILD=${CMAKE_BINARY_DIR};TUTTI_SANITIZE=${TUTTI_SANITIZE};CC=${CMAKE_C_COMPILER};PYTHONDONTWRITEBYTECODE=1;TSAN_OPTIONS=atexit_sleep_ms=0")
endfunction()

# unit/ reaches into the modules, and api/ sees only what the shared library exports.
foreach(kind unit api)
  file(GLOB sources CONFIGURE_DEPENDS ${kind}/test_*.c)
  foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support $<IF:$<STREQUAL:${kind},unit>,tutti_internals,tutti>)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
    tutti_test(${name} ${name})
  endforeach()
endforeach()

# command/ drives the built programs as a user does.
file(GLOB scripts CONFIGURE_DEPENDS command/test_*.py)
foreach(script ${scripts})
  get_filename_component(name ${script} NAME_WE)
  tutti_test(${name} ${Python3_EXECUTABLE} ${script} -v)
endforeach()

# Suites that build things of their own.
file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
