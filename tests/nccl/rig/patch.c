// Finds NCCL's internal functions in its symbol table, and points those of the CUDA runtime at the mocks.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "nccl/rig/rig.h"

enum { PAGE_BYTES = 4096 };

static char *base;
static const Elf64_Sym *symbols, *symbols_end;
static const char *names;

void rig_fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("rig: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  _exit(EXIT_FAILURE);
}

static void read_symbols(const char *path) {
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  const char *file = mmap(NULL, (size_t)lseek(fd, 0, SEEK_END), PROT_READ, MAP_PRIVATE, fd, 0);
  if (file == MAP_FAILED) rig_fail("cannot read %s", path);
  close(fd);
  const Elf64_Ehdr *header = (const void *)file;
  const Elf64_Shdr *sections = (const void *)(file + header->e_shoff);
  for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
    if (section->sh_type != SHT_SYMTAB) continue;
    symbols = (const void *)(file + section->sh_offset);
    symbols_end = symbols + section->sh_size / sizeof *symbols;
    names = file + sections[section->sh_link].sh_offset;
  }
  if (symbols == NULL || header->e_machine != EM_X86_64) rig_fail("%s has no symbol table for x86-64", path);
}

void *rig_symbol(const char *name) {
  for (const Elf64_Sym *symbol = symbols; symbol < symbols_end; symbol++) {
    if (symbol->st_shndx != SHN_UNDEF && strcmp(names + symbol->st_name, name) == 0) return base + symbol->st_value;
  }
  return NULL;
}

const char *rig_symbol_name(const void *address) {
  for (const Elf64_Sym *symbol = symbols; symbol < symbols_end; symbol++) {
    if (symbol->st_size > 0 && base + symbol->st_value == address) return names + symbol->st_name;
  }
  return "unknown";
}

// The mapping is private, so the file stays as it is.
static void overwrite(char *at, const void *bytes, size_t count, int protection) {
  char *page = at - (uintptr_t)at % PAGE_BYTES;
  size_t span = (size_t)(at - page) + count;
  if (mprotect(page, span, PROT_READ | PROT_WRITE) != 0) rig_fail("cannot make NCCL's code writable");
  memcpy(at, bytes, count);
  mprotect(page, span, protection);
}

static void redirect(char *function, rig_function *target) {
  unsigned char code[12] = {0x48, 0xb8, [10] = 0xff, 0xe0};  // movabs target, %rax; jmp *%rax
  memcpy(code + 2, (const void *)&target, sizeof target);
  overwrite(function, code, sizeof code, PROT_READ | PROT_EXEC);
}

static int report_missing(const char *name) {
  fprintf(stderr, "rig: no mock of %s\n", name);
  return RIG_NOT_SUPPORTED;
}

static void redirect_to_report(char *function, const char *name) {
  unsigned char code[10] = {0x48, 0xbf};  // movabs name, %rdi
  memcpy(code + 2, (const void *)&name, sizeof name);
  overwrite(function, code, sizeof code, PROT_READ | PROT_EXEC);
  redirect(function + sizeof code, (rig_function *)report_missing);
}

static void replace_runtime(void) {
  for (const Elf64_Sym *symbol = symbols; symbol < symbols_end; symbol++) {
    const char *name = names + symbol->st_name;
    if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || strncmp(name, "cuda", 4) != 0 || symbol->st_size < 22) continue;
    rig_function *mock = rig_find_mock(name);
    if (mock != NULL) {
      redirect(base + symbol->st_value, mock);
    } else {
      redirect_to_report(base + symbol->st_value, name);
    }
  }
}

static int succeed(void) { return 0; }

// Old releases would load the driver themselves, to fill in these pointers.
static void replace_driver_loading(void) {
  if (rig_symbol("pfn_cuGetProcAddress") == NULL) return;
  redirect(rig_symbol("_Z19ncclCudaLibraryInitv"), (rig_function *)succeed);
  for (const Elf64_Sym *symbol = symbols; symbol < symbols_end; symbol++) {
    const char *name = names + symbol->st_name;
    if (strncmp(name, "pfn_cu", 6) != 0) continue;
    rig_function *mock = rig_find_mock(name + strlen("pfn_"));
    memcpy(base + symbol->st_value, (const void *)&mock, sizeof mock);
  }
}

static int32_t state_offset;  // in struct ncclProxyArgs

static int end_operation(void *proxy, char *operation) {
  (void)proxy;
  memset(operation + state_offset, 0, sizeof(int));  // ncclProxyOpNone
  return 0;
}

// NCCL's proxy would wait for kernels to produce data, so each network operation ends at once. Not every wheel has
// debug information, but the function for sends starts by reading the operation's state, which shows where that is.
static void replace_network_progress(void) {
  static const char send[] = "_ZL17sendProxyProgressP14ncclProxyStateP13ncclProxyArgs",
                    receive[] = "_ZL17recvProxyProgressP14ncclProxyStateP13ncclProxyArgs";
  const char *code = rig_symbol(send);
  const char *load = code != NULL ? memmem(code, 64, "\x8b\x86", 2) : NULL;  // mov offset(%rsi), %eax
  if (load == NULL) rig_fail("cannot find the state of NCCL's proxy operations");
  memcpy(&state_offset, load + 2, sizeof state_offset);
  for (const Elf64_Sym *symbol = symbols; symbol < symbols_end; symbol++) {
    if (strcmp(names + symbol->st_name, send) == 0 || strcmp(names + symbol->st_name, receive) == 0)
      redirect(base + symbol->st_value, (rig_function *)end_operation);
  }
}

void *rig_open(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  struct link_map *map;
  if (library == NULL || dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) != 0) rig_fail("%s", dlerror());
  base = (char *)map->l_addr;  // NOLINT(performance-no-int-to-ptr)
  read_symbols(path);
  replace_runtime();
  replace_driver_loading();
  replace_network_progress();
  return library;
}
