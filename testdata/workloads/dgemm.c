// Multiplies large matrices with OpenBLAS, on one thread.
void openblas_set_num_threads(int);
void cblas_dgemm(int, int, int, int, int, int, double, const double *, int, const double *, int, double, double *, int);

enum { n = 600, row_major = 101, as_it_is = 111 };
static double a[n * n], b[n * n], c[n * n];

int main(void) {
  openblas_set_num_threads(1);
  for (;;) cblas_dgemm(row_major, as_it_is, as_it_is, n, n, n, 1, a, n, b, n, 1, c, n);
}
