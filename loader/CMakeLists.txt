# This folder also builds alone, on any system: cmake -S loader, or add_subdirectory from another project.
cmake_minimum_required(VERSION 3.16)
project(tutti_loader LANGUAGES C)

option(TUTTI_LOADER "Let the loader open libraries; without this it has only its one-rank fall-back" ON)

add_library(tutti_loader STATIC check.c fallback.c open.c)
add_library(tutti::loader ALIAS tutti_loader)
# Hidden, so that two shared libraries can each hold their own release of it.
set_target_properties(tutti_loader PROPERTIES OUTPUT_NAME tutti-loader EXPORT_NAME loader C_STANDARD 11
                      C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
target_include_directories(tutti_loader PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/../include>)
if(TUTTI_LOADER)
  target_link_libraries(tutti_loader PRIVATE ${CMAKE_DL_LIBS})
else()
  target_compile_definitions(tutti_loader PRIVATE TUTTI_LOADER_DISABLED)
endif()
