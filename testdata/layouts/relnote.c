// A note that holds a self-relative pointer (the Crashpad and HWASan pattern).
#include "probe.h"
__attribute__((visibility("hidden"), used)) int target = 1234;
__asm__(".pushsection .note.rel,\"a\",@note\n.balign 4\n.long 4,4,1\n.asciz \"REL\"\n.long target-.\n.popsection");
static int cb(struct dl_phdr_info *o, size_t s, void *r) {
  for (int i = 0; i < o->dlpi_phnum; i++) if (o->dlpi_phdr[i].p_type == PT_NOTE) {
    char *d = memmem((char *)o->dlpi_addr + o->dlpi_phdr[i].p_vaddr, o->dlpi_phdr[i].p_memsz, "REL", 4);
    if (d) *(int *)r = d + 4 + *(int *)(d + 4) != (char *)&target;
  }
  return 1;
}
int main(void) { int r = 7; dl_iterate_phdr(cb, &r); return r; }
