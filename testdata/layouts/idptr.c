// Data that points at the build-id note, so that no instruction shows the reference.
#include "probe.h"
extern const char id_note[] __attribute__((visibility("hidden")));
const char *volatile note = id_note;
int main(void) { return memcmp(note + 12, "GNU", 4) || *(const int *)(note + 8) != 3; }
