// An x86-64 program without a C library.
void _start(void) { __asm__ volatile("syscall" : : "a"(60), "D"(0)); }
