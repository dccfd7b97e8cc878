tutti_python_tests(test_*.py)

tutti_c_tests(test_chart.c)
file(GLOB chart_sources CONFIGURE_DEPENDS ../../cli/chart/*.c)
target_sources(test_chart PRIVATE ${chart_sources})
target_include_directories(test_chart PRIVATE ../../src)
