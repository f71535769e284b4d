// A small program with calls through the PLT and, by taking an address, through .plt.got.
#include <stdio.h>
#include <stdlib.h>

__attribute__((noinline)) int add(int a, int b) { return a + b; }

__attribute__((noinline)) int report(int n) {
  char *text = __builtin_alloca(n + 32);
  snprintf(text, n + 32, "sum %d", add(n, 40));
  return puts(text);
}

int (*volatile keep)(const char *);

int main(int argc, char **argv) {
  keep = puts;
  if (argc > 1) abort();
  return report(argc + 1) < 0;
}
