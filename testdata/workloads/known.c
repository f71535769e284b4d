// A program whose stack follows from its functions' names: level_N is only ever called by
// level_N+1, apart from the frames of the C library between them. Each keeps its frame in
// another way, and each spends some time itself.
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#define KEEP __attribute__((noinline, noipa))
static volatile int sink;
static inline __attribute__((always_inline)) void spin(void) {
  for (int i = 0; i < 300; i++) sink++;
}

KEEP void level_0(void) {
  struct timespec now;
  spin();
  clock_gettime(CLOCK_MONOTONIC, &now); // in the vDSO
  spin();
}

// level_1 has no CFI. level_2 loads its CFA and then adds to it, which no row can say.
// level_3 counts from rbx, which its callees save and overwrite.
void level_1(void), level_2(void), level_3(void);
__asm__(".macro function name\n .globl \\name\n .type \\name, @function\n \\name:\n .endm\n"
        ".macro spin\n mov $600, %ecx\n 1: dec %ecx\n jnz 1b\n .endm\n"
        ".text\n"
        "function level_1\n push %rbp\n push %r12\n push %r13\n xor %ebp, %ebp\n spin\n call level_0\n"
        " pop %r13\n pop %r12\n pop %rbp\n ret\n .size level_1, . - level_1\n"
        "function level_2\n .cfi_startproc\n mov %rsp, %rax\n .cfi_def_cfa_register rax\n sub $64, %rsp\n and $-32, %rsp\n"
        " mov %rax, 8(%rsp)\n .cfi_escape 0x0f, 5, 0x77, 8, 0x06, 0x23, 8\n spin\n call level_1\n"
        " mov 8(%rsp), %rsp\n .cfi_def_cfa rsp, 8\n ret\n .cfi_endproc\n .size level_2, . - level_2\n"
        "function level_3\n .cfi_startproc\n push %rbx\n .cfi_def_cfa_offset 16\n .cfi_offset rbx, -16\n"
        " mov %rsp, %rbx\n .cfi_def_cfa_register rbx\n and $-64, %rsp\n spin\n call uses_rbx\n"
        " mov %rbx, %rsp\n .cfi_def_cfa_register rsp\n pop %rbx\n .cfi_def_cfa_offset 8\n ret\n .cfi_endproc\n .size level_3, . - level_3\n"
        "function uses_rbx\n .cfi_startproc\n push %rbx\n .cfi_def_cfa_offset 16\n .cfi_offset rbx, -16\n xor %ebx, %ebx\n spin\n"
        " call level_2\n pop %rbx\n .cfi_def_cfa_offset 8\n ret\n .cfi_endproc\n .size uses_rbx, . - uses_rbx\n");

KEEP void level_4(int signal) {
  volatile char *room = alloca(signal + sink % 64);
  *room = 0;
  spin();
  level_3();
  spin();
}

KEEP int level_5(const void *a, const void *b) {
  raise(SIGUSR1);
  spin();
  return a != b;
}

KEEP void *level_6(void *argument) {
  for (int pair[2] = {0};;) qsort(pair, 2, sizeof *pair, level_5);
  return argument;
}

int main(void) {
  pthread_t thread;
  signal(SIGUSR1, level_4);
  pthread_create(&thread, 0, level_6, 0);
  pthread_join(thread, 0);
}
