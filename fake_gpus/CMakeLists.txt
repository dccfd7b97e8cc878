# The libraries have NVIDIA's sonames, so they lie in a folder that only `tutti run --fake-gpus` puts on the path.
# They have no symbolic links, which a wheel cannot hold.
function(add_fake_library target file)
  add_library(${target} SHARED ${ARGN})
  target_include_directories(${target} PRIVATE .. ../src)
  target_compile_options(${target} PRIVATE -fvisibility=hidden)
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${file} SUFFIX "" INSTALL_RPATH "$ORIGIN"
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/tutti/fake-gpus)
  install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/tutti/fake-gpus)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS driver/*.c)
add_fake_library(simulated_cuda libcuda.so.1 ${sources})

file(GLOB sources CONFIGURE_DEPENDS runtime/*.c)
foreach(major 12 13)
  add_fake_library(cuda_runtime_${major} libcudart.so.${major} ${sources})
  target_compile_definitions(cuda_runtime_${major} PRIVATE RUNTIME_MAJOR=${major})
  target_link_libraries(cuda_runtime_${major} PRIVATE simulated_cuda)
  set(versions ${CMAKE_CURRENT_BINARY_DIR}/versions_${major}.map)
  file(GENERATE OUTPUT ${versions} CONTENT "libcudart.so.${major} { global: cuda*; __cuda*; local: *; };\n")
  target_link_options(cuda_runtime_${major} PRIVATE LINKER:--version-script=${versions})
endforeach()

add_fake_library(cuda_runtime libcudart.so unversioned.c)
target_link_libraries(cuda_runtime PRIVATE -Wl,--no-as-needed cuda_runtime_13)
