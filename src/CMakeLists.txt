file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(reduce/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
  set_source_files_properties(reduce/avx512.c PROPERTIES COMPILE_OPTIONS "-mavx512f;-mavx512bw;-mavx512dq")
  list(FILTER sources EXCLUDE REGEX "/neon\\.c$")
else()
  list(FILTER sources EXCLUDE REGEX "/avx(2|512)\\.c$")
endif()

# A short loop that straddles two cache lines runs a quarter slower.
set(kernels reduce/avx2.c reduce/avx512.c reduce/neon.c)
set_property(SOURCE ${kernels} APPEND PROPERTY COMPILE_OPTIONS -falign-loops=64)

# A small call crosses five folders, which only link-time optimisation can inline into each other.
include(CheckIPOSupported)
check_ipo_supported(RESULT has_lto)
if(has_lto AND CMAKE_C_COMPILER_ID STREQUAL "GNU" AND NOT TUTTI_SANITIZE)
  set(lto_options -flto -ffat-lto-objects)
  # It would make the weak ncclX aliases strong.
  file(GLOB exports api/*.c)
  list(FILTER exports EXCLUDE REGEX "/submit\\.c$")
  set_source_files_properties(${exports} PROPERTIES COMPILE_OPTIONS -fno-lto)
  # It would also drop the kernels' requests for unrolling.
  set_property(SOURCE ${kernels} APPEND PROPERTY COMPILE_OPTIONS -fno-lto)
endif()

add_library(tutti_objects OBJECT ${sources})
target_include_directories(tutti_objects PUBLIC . ../include)
target_compile_options(tutti_objects PRIVATE -fvisibility=hidden ${lto_options})
target_link_libraries(tutti_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# For the command and the unit tests, which use the modules directly.
add_library(tutti_internals STATIC $<TARGET_OBJECTS:tutti_objects>)
target_include_directories(tutti_internals INTERFACE . ../include)
target_link_libraries(tutti_internals INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
if(lto_options)
  target_link_options(tutti_internals INTERFACE -fno-lto)
endif()

# The drop-in is the same code under NVIDIA's soname, in a folder of its own so that it shadows nothing by accident.
# Neither may be unloaded while its threads run.
foreach(library tutti nccl)
  add_library(${library} SHARED $<TARGET_OBJECTS:tutti_objects>)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${library} PRIVATE $<$<BOOL:${lto_options}>:-flto=auto> LINKER:-z,nodelete
                      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
endforeach()
set_target_properties(nccl PROPERTIES SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/tutti)
# A wheel has no symbolic links, and a second copy under another name could be loaded beside the first.
if(NOT SKBUILD)
  set_target_properties(tutti PROPERTIES SOVERSION 0)
endif()
