// A static PIE without a C library, whose only sizeable table is .rela.dyn. It relocates itself.
#include <elf.h>
#define HIDDEN __attribute__((visibility("hidden")))
extern HIDDEN Elf64_Dyn _DYNAMIC[];
extern HIDDEN char __ehdr_start[];
static int value = 42;
static int *volatile pointers[16] = {[0 ... 15] = &value};

void _start(void) {
  Elf64_Rela *rela = 0;
  unsigned long size = 0;
  for (Elf64_Dyn *d = _DYNAMIC; d->d_tag; d++) {
    if (d->d_tag == DT_RELA) rela = (void *)(__ehdr_start + d->d_un.d_ptr);
    if (d->d_tag == DT_RELASZ) size = d->d_un.d_val;
  }
  for (; size; size -= sizeof *rela, rela++) *(char **)(__ehdr_start + rela->r_offset) = __ehdr_start + rela->r_addend;
  __asm__ volatile("syscall" : : "a"(60), "D"(*pointers[15] - 42));
}
