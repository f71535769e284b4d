#include "probe.h"
#include <pthread.h>
#ifndef BSS
#define BSS 20000
#endif
volatile char bss[BSS]; __thread int tv = 7, tz;
static void *th(void *a) { return (void *)(long)(tv + tz); }
__attribute__((noinline)) int marker(int x) { if (getenv("SFABORT")) abort(); return x + 1; }
int main(void) {
  pthread_t t; void *r;
  for (int i = 0; i < 20000; i++) if (bss[i]) return 3;
  bss[BSS - 1] = 1;
  if (pthread_create(&t, 0, th, 0) || pthread_join(t, &r) || (long)r != 7) return 4;
  memset(malloc(100000), 1, 100000);
  return marker(1) != 2;
}
