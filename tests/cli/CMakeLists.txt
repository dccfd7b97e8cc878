tutti_python_tests(test_*.py)

tutti_c_tests(test_chart.c)
file(GLOB chart_sources CONFIGURE_DEPENDS ../../cli/chart/*.c)
target_sources(test_chart PRIVATE ${chart_sources})
target_include_directories(test_chart PRIVATE ../../src)

# The command as it is built where its optional libraries are missing.
if(TUTTI_COMMAND AND NOT TUTTI_SANITIZE)
  get_target_property(command_sources tutti_command SOURCES)
  add_executable(tutti_without_libraries ${command_sources})
  target_include_directories(tutti_without_libraries PRIVATE ../..)
  target_compile_options(tutti_without_libraries PRIVATE -O0 -g0)
  target_compile_definitions(tutti_without_libraries PRIVATE HAVE_JANSSON=0 HAVE_YAJL=0 HAVE_ZLIB=0 HAVE_SQLITE3=0
                                                             LIBRARY_SONAME="$<TARGET_SONAME_FILE_NAME:tutti>")
  target_link_libraries(tutti_without_libraries PRIVATE tutti tutti_internals tuner_files tutti_loader m)
  set_target_properties(tutti_without_libraries PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
