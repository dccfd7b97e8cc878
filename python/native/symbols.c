#include "symbols.h"

#include <dlfcn.h>
#include <string.h>

struct python_functions python;
struct tutti_functions tutti;

void symbol_find(void *library, const char *name, void *pointer, const char **missing) {
  void *address = dlsym(library, name);
  memcpy(pointer, &address, sizeof address);
  if (address == NULL) *missing = name;
}

const char *symbols_load(void *library) {
  const char *missing = NULL;
#define FIND_IN_PYTHON(type, name, ...) symbol_find(RTLD_DEFAULT, #name, &python.name, &missing);
#define FIND_IN_TUTTI(name) symbol_find(library, #name, &tutti.name, &missing);
  PYTHON_FUNCTIONS(FIND_IN_PYTHON)
  TUTTI_FUNCTIONS(FIND_IN_TUTTI)
  symbol_find(RTLD_DEFAULT, "_Py_NoneStruct", &python.none, &missing);
  return missing;
}
