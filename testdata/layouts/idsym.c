// Code that reads its own build-id note through a linker symbol.
#include "probe.h"
extern const char id_note[] __attribute__((visibility("hidden")));
int main(void) { return memcmp(id_note + 12, "GNU", 4) || *(const int *)(id_note + 8) != 3; }
