find_library(JANSSON jansson)
find_path(JANSSON_INCLUDE jansson.h)
if(NOT JANSSON OR NOT JANSSON_INCLUDE)
  message(FATAL_ERROR "The tutti command needs Jansson: install libjansson-dev or jansson-devel. To go without the "
                      "command, give cmake -DTUTTI_COMMAND=OFF, or pip -Ccmake.define.TUTTI_COMMAND=OFF.")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(tutti_command ${sources})
set_target_properties(tutti_command PROPERTIES OUTPUT_NAME tutti INSTALL_RPATH_USE_LINK_PATH ON)
target_include_directories(tutti_command PRIVATE .. ${JANSSON_INCLUDE})
target_compile_definitions(tutti_command PRIVATE LIBRARY_SONAME="$<TARGET_SONAME_FILE_NAME:tutti>")
# The library comes first, so that NCCL's functions are never taken from the archive.
target_link_libraries(tutti_command PRIVATE tutti tutti_internals tuner_files tutti_loader ${JANSSON} m)
add_dependencies(tutti_command nccl cuda_runtime_12 cuda_runtime)
