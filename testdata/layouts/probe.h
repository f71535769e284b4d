#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
static int sf_in(const ElfW(Phdr) *p, int n, unsigned long bias) {
  for (int i = 0; i < n; i++) if (p[i].p_type == 0x6474e554) {
    const unsigned char *b = (const unsigned char *)(bias + p[i].p_vaddr);
    unsigned h = 2166136261u; const char *w = getenv("SFSUM");
    for (unsigned long j = 0; j < p[i].p_memsz; j++) h = (h ^ b[j]) * 16777619u;
    return !w || strtoul(w, 0, 10) == h;
  }
  return 0;
}
static int sf_n, sf_ok;
static int sf_cb(struct dl_phdr_info *o, size_t s, void *w) {
  int first = !sf_n++;
  if (!strcmp((char *)w, "main")) {
    if (first) sf_ok = sf_in(o->dlpi_phdr, o->dlpi_phnum, o->dlpi_addr) &&
      sf_in((const ElfW(Phdr) *)getauxval(AT_PHDR), getauxval(AT_PHNUM), o->dlpi_addr);
  } else if (strstr(o->dlpi_name, (char *)w)) sf_ok = sf_in(o->dlpi_phdr, o->dlpi_phnum, o->dlpi_addr);
  return 0;
}
__attribute__((constructor)) static void sf_probe(void) {
  char *w = getenv("SFCHECK");
  if (w) { dl_iterate_phdr(sf_cb, w); if (!sf_ok) _Exit(42); }
}
