# What `cmake --install` and the wheel hold. Nothing in it names the prefix, so the tree can be moved.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tutti)

install(TARGETS tutti tutti_loader EXPORT tutti INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS nccl EXPORT tutti LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/tutti
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tutti)
install(DIRECTORY include/tutti TYPE INCLUDE)

function(install_plugins folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "MODULE_LIBRARY")
      install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT plugins)
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child ${children})
    install_plugins(${child})
  endforeach()
endfunction()
install_plugins(plugins)
install(FILES plugins/model/sample.model plugins/basic/plugin.c DESTINATION ${CMAKE_INSTALL_DATADIR}/tutti
        COMPONENT plugins)

install(DIRECTORY docs/ TYPE DOC)
install(FILES LICENSE ${TUTTI_NOTICES} TYPE DOC)

if(TUTTI_COMMAND)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET tutti_command APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
  install(TARGETS tutti_command)
endif()

# The command writes its own manual page, so it must be able to run here.
if(TUTTI_COMMAND AND NOT CMAKE_CROSSCOMPILING)
  add_custom_command(OUTPUT tutti.1 DEPENDS tutti_command COMMAND tutti_command --write-manual tutti.1 VERBATIM)
  add_custom_target(manual ALL DEPENDS tutti.1)
  install(FILES ${PROJECT_BINARY_DIR}/tutti.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

install(EXPORT tutti NAMESPACE tutti:: FILE tutti-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tutti-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tutti-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
function(install_pc name description libraries)
  configure_file(cmake/package.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
install_pc(tutti "Collective communication with NCCL's interface" "-ltutti -Wl,-rpath,\${libdir}")
install_pc(tutti-loader "Finds NCCL, RCCL or Tutti at run time" "-ltutti-loader -ldl")
