// A library whose data points at its build-id note.
extern const char id_note[] __attribute__((visibility("hidden")));
const char *volatile note = id_note;
int marker(int x) { return x + (note[12] == 'G' && *(const int *)(note + 8) == 3); }
