// A note that code reads, right behind the headers, as in Qt's plugins.
__attribute__((section(".note.vendor"), aligned(NOTE_ALIGN), used))
static const struct { unsigned name, size, type; char owner[12], text[104]; } note = {12, 104, 77, "some-vendor", "kept"};
const char *volatile text;
int marker(int x) { text = note.text; return x + (*text == 'k'); }
