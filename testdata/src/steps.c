// The program that is single-stepped. It writes where its modules are to argv[1], stops
// with SIGUSR2, and runs workload, in which every library call is still unbound.
#define _GNU_SOURCE
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noclone))

static volatile int sink;

KEPT static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

KEPT static void fill(char *p, int n) { memset(p, n, n); }

// Both alloca and an over-aligned local: on x86-64 GCC reaches the CFA through a saved pointer.
KEPT static int realigned(int n) {
  char aligned[64] __attribute__((aligned(64)));
  char *dynamic = __builtin_alloca(n);
  fill(aligned, 64);
  fill(dynamic, n);
  return aligned[1] + dynamic[1];
}

KEPT static void handler(int signal) { sink += realigned(signal); }

KEPT static int recurse(int depth) {
  sink = depth ? recurse(depth - 1) : kill(getpid(), SIGUSR1);
  return sink + 1;
}

KEPT static void workload(int count) {
  int values[count];
  for (int i = 0; i < count; i++) values[i] = i * 7919 % 101;
  qsort(values, count, sizeof *values, compare);
  for (int i = 0; i < count; i += 8) printf("%d %s %.2f\n", values[i], "of", i / 3.0);
  sink += realigned(count);
  sink += recurse(3);
}

static int describe(struct dl_phdr_info *module, size_t size, void *out) {
  return fprintf(out, "%lx %s\n", (unsigned long)module->dlpi_addr, *module->dlpi_name ? module->dlpi_name : "main") < 0;
}

int main(int argc, char **argv) {
  FILE *out = fopen(argv[1], "w");
  fprintf(out, "%lx workload\n", (unsigned long)workload);
  dl_iterate_phdr(describe, out);
  fclose(out);
  int count = atoi(argv[2]);
  signal(SIGUSR1, handler);
  signal(SIGUSR2, handler);
  raise(SIGUSR2);
  workload(count);
  _exit(0);
}
