# The compiled part of the Python package. It needs neither Python's nor PyTorch's headers, and links neither.
add_library(tutti-python MODULE calls.c operators.c symbols.c)
target_include_directories(tutti-python PRIVATE ../../include)
# PyTorch's errors are C++ exceptions, which pass through the operators.
target_compile_options(tutti-python PRIVATE -fvisibility=hidden -fexceptions)
target_link_libraries(tutti-python PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
install(TARGETS tutti-python LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
