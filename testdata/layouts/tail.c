// Appended data, found from the section table's end, from the file's end, or at a stored offset.
#include "probe.h"
int main(int c, char **v) {
  FILE *f = fopen(v[0], "rb"); ElfW(Ehdr) e; char b[8]; long at;
  if (!f || fread(&e, sizeof e, 1, f) != 1) return 8;
  if (MODE == 0) fseek(f, e.e_shoff + e.e_shnum * e.e_shentsize, SEEK_SET);
  if (MODE == 1) fseek(f, -16, SEEK_END);
  if (MODE == 2) { fseek(f, -8, SEEK_END); if (fread(&at, 8, 1, f) != 1) return 8; fseek(f, at, SEEK_SET); }
  return fread(b, 8, 1, f) != 1 || memcmp(b, "OVERLAY!", 8);
}
