// Find the process's own CUPTI, and lead a loaded library's calls of another library through functions of ours.
#include "recorder.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct request { const struct import *imports; bool only_in_cupti; size_t libraries_left; };

// Some wheels rename their copy, as in libcupti-1a2b3c4d.so.13.
static bool is_cupti(const struct dl_phdr_info *object) {
  const char *slash = strrchr(object->dlpi_name, '/');
  return slash && (!strncmp(slash, "/libcupti.so", 12) || !strncmp(slash, "/libcupti-", 10));
}

static int find_cupti(struct dl_phdr_info *object, size_t size, void *path) {
  return is_cupti(object) && strncpy(path, object->dlpi_name, PATH_MAX - 1);
}

void *own_cupti(void) {
  char path[PATH_MAX] = "";
  return dl_iterate_phdr(find_cupti, path) ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

// The loader makes whole pages of the RELRO segment read-only once it has filled them.
static void replace(void **slot, void *function, uintptr_t relro_start, uintptr_t relro_end) {
  uintptr_t size = getpagesize(), page = (uintptr_t)slot & -size;
  bool is_protected = page >= (relro_start & -size) && page < (relro_end & -size);
  if (*slot == function || (is_protected && mprotect((void *)page, size, PROT_READ | PROT_WRITE))) return;
  __atomic_store_n(slot, function, __ATOMIC_RELEASE);
  if (is_protected) mprotect((void *)page, size, PROT_READ);
}

static int count(struct dl_phdr_info *object, size_t size, void *total) { return ++*(size_t *)total, 0; }

static int redirect(struct dl_phdr_info *object, size_t size, void *data) {
  struct request *request = data;
  uintptr_t base = object->dlpi_addr, relro_start = 0, relro_end = 0, entries[DT_JMPREL + 1] = {0};
  if (!request->libraries_left--) return 1;
  if (request->only_in_cupti && !is_cupti(object)) return 0;
  for (const Elf64_Phdr *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
    uintptr_t start = base + segment->p_vaddr;
    if (segment->p_type == PT_GNU_RELRO) relro_start = start, relro_end = start + segment->p_memsz;
    // glibc turns these entries into addresses only where it can write to them.
    if (segment->p_type == PT_DYNAMIC && segment->p_flags & PF_W)
      for (const Elf64_Dyn *entry = (void *)start; entry->d_tag; entry++)
        if (entry->d_tag > 0 && entry->d_tag <= DT_JMPREL) entries[entry->d_tag] = entry->d_un.d_val;
  }
  const Elf64_Rela *calls = (void *)entries[DT_JMPREL];
  for (size_t at = 0; entries[DT_JMPREL] > base && at < entries[DT_PLTRELSZ] / sizeof *calls; at++) {
    const Elf64_Sym *symbol = (Elf64_Sym *)entries[DT_SYMTAB] + ELF64_R_SYM(calls[at].r_info);
    if (symbol->st_shndx != SHN_UNDEF) continue;
    const char *name = (char *)entries[DT_STRTAB] + symbol->st_name;
    void **slot = (void *)(base + calls[at].r_offset);
    for (const struct import *each = request->imports; each->name; each++)
      if (!strcmp(name, each->name)) replace(slot, each->function, relro_start, relro_end);
  }
  return 0;
}

void redirect_imports(const struct import *imports, bool only_in_cupti) {
  struct request request = {imports, only_in_cupti, 0};
  // dlsym waits for any dlopen on another thread, so the libraries that were listed before it are fully relocated.
  dl_iterate_phdr(count, &request.libraries_left);
  (void)!dlsym(RTLD_DEFAULT, "dlsym");
  dl_iterate_phdr(redirect, &request);
}
