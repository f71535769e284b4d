package main

/*
#include <stdlib.h>
static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
static void sort_in_c(void) {
  static int numbers[20000];
  for (int i = 0; i < 20000; i++) numbers[i] = rand() % 10007;
  qsort(numbers, 20000, sizeof *numbers, compare);
}
*/
import "C"

func init() { inC = func() { C.sort_in_c() } }
