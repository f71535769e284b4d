// Spins in two known places, in a parent and in its child, without the C library. It is what the committed recordings show.
#define KEEP __attribute__((noipa))

static long call_kernel(long number, long argument) {
  register long fourth __asm__("r10") = 0;
  __asm__ volatile("syscall" : "+a"(number) : "D"(argument), "S"(0), "d"(0), "r"(fourth) : "rcx", "r11", "memory");
  return number;
}

KEEP void spin(void) {
  for (int i = 0; i < 50000000; i++) __asm__ volatile("");
}

KEEP int in_child(void) { return spin(), 1; }
KEEP int in_parent(void) { return spin(), 1; }

KEEP void run(void) {
  enum { fork = 57, exit = 60, wait4 = 61 };
  call_kernel(fork, 0) ? in_parent() : in_child();
  call_kernel(wait4, -1);
  call_kernel(exit, 0);
}

__asm__(".globl _start\n_start: .cfi_startproc\n .cfi_undefined rip\n call run\n hlt\n .cfi_endproc\n .size _start, . - _start\n");
