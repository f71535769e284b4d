// Finds its program headers through the ELF header, as ld.so and many runtimes do.
#include "probe.h"
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));
int main(void) {
  const ElfW(Phdr) *p = (const void *)((const char *)&__ehdr_start + __ehdr_start.e_phoff);
  if (memcmp(__ehdr_start.e_ident, ELFMAG, 4)) return 5;
  for (int i = 0; i < __ehdr_start.e_phnum; i++) if (p[i].p_type == PT_LOAD) return 0;
  return 6;
}
