// Looks up addresses with libsframe.  usage: libsframe TABLE PCS
// TABLE is a bare section for address 0, PCS an array of 64-bit addresses. Prints how many
// have a row, the sum of those rows' offsets, and the nanoseconds for each lookup.
#include <sframe-api.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void *slurp(const char *path, size_t *size) {
  FILE *f = fopen(path, "rb");
  if (!f || fseek(f, 0, SEEK_END)) exit(2);
  void *data = malloc(*size = ftell(f));
  rewind(f);
  if (fread(data, 1, *size, f) != *size) exit(2);
  return data;
}

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1e9 + t.tv_nsec;
}

int main(int argc, char **argv) {
  size_t size, count;
  int error = 0;
  char *table = slurp(argv[1], &size);
  int64_t *pcs = slurp(argv[2], &count);
  sframe_decoder_ctx *decoder = sframe_decode(table, size, &error);
  if (!decoder) return fprintf(stderr, "%s\n", sframe_errmsg(error)), 1;
  unsigned long found = 0, sum = 0;
  count /= sizeof *pcs;
  double start = now();
  for (size_t i = 0; i < count; i++) {
    sframe_frame_row_entry row;
    if (sframe_find_fre(decoder, pcs[i], &row) == 0) found++, sum += row.fre_start_addr;
  }
  printf("%lu %lu %.1f\n", found, sum, (now() - start) / count);
}
