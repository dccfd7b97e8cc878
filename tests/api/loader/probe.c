// Opens a library for each argument ("" to search), and then describes them all. +FILE loads a file privately, as
// Python does, and =N sets the oldest version.
#include <stdio.h>
#include <stdlib.h>
#include <tutti/loader.h>
#ifdef __linux__
#include <dlfcn.h>
#endif

enum { MOST = 4 };

static void describe(const tuttiLoader_t *ccl) {
  int version = 0;
  tuttiLoaderStatus_t status;
  ccl->GetVersion(&version);
  printf("version %d, optional functions absent:", version);
#define IGNORE(...)
#define NAME_IF_ABSENT(result, name, ...) fputs(ccl->name == NULL ? " " #name : "", stdout);
  TUTTI_CCL_FUNCTIONS(IGNORE, NAME_IF_ABSENT)
  tuttiLoaderCode_t code = tuttiLoaderCheck(ccl, ccl->GetVersion(NULL), &status);
  printf("\ncode %d: %s\n", (int)code, status.message);
}

int main(int argc, char **argv) {
  static tuttiLoader_t libraries[MOST];
  int count = 0, oldest = 0;
  for (int i = 1; i < argc && count < MOST; i++) {
    if (argv[i][0] == '=') {
      oldest = (int)strtol(argv[i] + 1, NULL, 10);
#ifdef __linux__
    } else if (argv[i][0] == '+') {
      if (dlopen(argv[i] + 1, RTLD_NOW | RTLD_LOCAL) == NULL) return 2;
#endif
    } else {
      tuttiLoaderStatus_t status;
      tuttiLoaderCode_t code = tuttiLoaderOpen(&libraries[count++], argv[i], oldest, &status);
      puts(status.message);
      if (code != tuttiLoaderOk) return code == tuttiLoaderNotAvailable && libraries[count - 1].handle == NULL ? 1 : 2;
    }
  }
  for (int i = 0; i < count; i++) describe(&libraries[i]);
  return 0;
}
