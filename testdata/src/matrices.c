// Keeps several of OpenBLAS's kernels busy on one thread, until it is killed.
void openblas_set_num_threads(int);
typedef void product(int, int, int, int, int, int, const void *, const void *, int, const void *, int, const void *, void *, int);
product cblas_cgemm, cblas_zgemm;
void cblas_dgemm(int, int, int, int, int, int, double, const double *, int, const double *, int, double, double *, int);

enum { largest = 19, row_major = 101, as_it_is = 111 };
static double a[2 * largest * largest], b[2 * largest * largest], c[2 * largest * largest], factor[2] = {1.1, 1.1};

int main(void) {
  openblas_set_num_threads(1);
  for (int n = 1;; n = n % largest + 1) {
    cblas_dgemm(row_major, as_it_is, as_it_is, n, n, n, 1, a, n, b, n, 1, c, n);
    cblas_cgemm(row_major, as_it_is, as_it_is, n, n, n, factor, a, n, b, n, factor, c, n);
    cblas_zgemm(row_major, as_it_is, as_it_is, n, n, n, factor, a, n, b, n, factor, c, n);
  }
}
