#include <stdlib.h>
__thread int lt = 5; static volatile char z[20000]; static int one = 1; int *volatile pone = &one;
int marker(int x) { if (getenv("SFABORT")) abort(); for (int i = 0; i < 20000; i++) if (z[i]) return 0; return x + lt - 5 + *pone; }
