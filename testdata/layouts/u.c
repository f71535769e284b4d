#include "probe.h"
int marker(int);
int main(void) { return marker(1) != 2; }
