// Frames of several shapes. It needs no header, so any target can compile it.
int outside(void *, long);
int other(long);

int leaf(int a) { return a * 3; }
int twin(int a) { return a * 5; }
int caller(long n) { return outside(0, n) + 1; }
int saves(long a, long b, long c) { return other(a) + other(b) * a + other(c) * b + c; }
int dynamic(long n) { return outside(__builtin_alloca(n), n) + 1; }

int large(long n) {
  char buffer[3000];
  return outside(buffer, n) + other(n);
}

int early(long n) {
  if (n < 0) return -1;
  return other(n) * other(n + 1);
}

int scratch(int n) {
  volatile int cells[80];
  cells[n] = n;
  return cells[7];
}
