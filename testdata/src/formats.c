// Keeps a C library busy until it is killed. It needs no start files and no headers, so that it links to any.
int snprintf(char *, unsigned long, const char *, ...);
double strtod(const char *, char **);
char *strdup(const char *);
void free(void *);
void qsort(void *, unsigned long, unsigned long, int (*)(const void *, const void *));

static int compare(const void *a, const void *b) { return *(const char *)a - *(const char *)b; }

#ifdef __x86_64__
__attribute__((force_align_arg_pointer))
#endif
void _start(void) {
  char text[100];
  for (int i = 0;; i++) {
    int length = snprintf(text, sizeof text, "%g %x %s", i / 7.0, i, "words");
    strtod(text, 0);
    qsort(text, length, 1, compare);
    free(strdup(text));
  }
}
