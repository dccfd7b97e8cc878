# What the csv and model tuners share. The command and the tests may link it too.
file(GLOB shared_sources CONFIGURE_DEPENDS readers/*.c rules/*.c)
add_library(tuner_files STATIC ${shared_sources} ../src/base/text.c ../src/base/types.c)
target_include_directories(tuner_files PUBLIC .. ../include PRIVATE ../src)
target_compile_options(tuner_files PRIVATE -fvisibility=hidden)

# These load into other libraries, so they link libc alone and export only the tuner's symbols.
add_custom_target(tuners)
foreach(name basic csv model)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c)
  add_library(nccl-tuner-${name} MODULE ${sources})
  target_compile_options(nccl-tuner-${name} PRIVATE -fvisibility=hidden)
  target_link_libraries(nccl-tuner-${name} PRIVATE tuner_files)
  add_dependencies(tuners nccl-tuner-${name})
endforeach()

# It takes the trace's writer from the library's archive, and may not be unloaded while that thread runs.
file(GLOB sources CONFIGURE_DEPENDS profiler/*.c)
add_library(nccl-profiler-tutti MODULE ${sources})
target_include_directories(nccl-profiler-tutti PRIVATE ..)
target_compile_options(nccl-profiler-tutti PRIVATE -fvisibility=hidden)
target_link_libraries(nccl-profiler-tutti PRIVATE tutti_internals)
target_link_options(nccl-profiler-tutti PRIVATE LINKER:-z,nodelete)
