// Dumps core from a signal handler, while two more threads wait.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noclone))

static pthread_barrier_t ready;
static volatile int sink;

KEPT static void *waiter(void *unused) {
  pthread_barrier_wait(&ready);
  for (;;) pause();
}

KEPT static void handler(int signal) { abort(); }

KEPT static int faulting_leaf(int *p) { return *p; }

KEPT static int compare(const void *a, const void *b) { return faulting_leaf((int *)(long)sink) + 1; }

int main(void) {
  pthread_t threads[2];
  int values[] = {2, 1};
  pthread_barrier_init(&ready, 0, 3);
  for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, waiter, 0);
  pthread_barrier_wait(&ready);
  usleep(200000);
  signal(SIGSEGV, handler);
  qsort(values, 2, sizeof *values, compare);
  return values[0];
}
