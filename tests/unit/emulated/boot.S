// A boot sector that enters 64-bit mode with AVX-512 enabled, and calls bare_main, which the emulator has loaded.
#define PAGE_TABLES 0x1000
#define STACK_TOP 0x80000

  .section .boot, "ax"
  .code16
  .globl boot
boot:
  cli
  xor %ax, %ax
  mov %ax, %ds
  mov %ax, %es
  mov $2, %al  // address line 20
  out %al, $0x92

  // Three levels of tables map the first gigabyte to itself, in pages of 2 MiB.
  xor %eax, %eax
  mov $PAGE_TABLES, %di
  mov $3 * 1024, %cx
  rep stosl
  movl $PAGE_TABLES + 0x1003, PAGE_TABLES
  movl $PAGE_TABLES + 0x2003, PAGE_TABLES + 0x1000
  mov $PAGE_TABLES + 0x2000, %di
  mov $0x83, %eax
1:
  mov %eax, (%di)
  add $2 << 20, %eax
  add $8, %di
  cmp $PAGE_TABLES + 0x3000, %di
  jne 1b

  mov $PAGE_TABLES, %eax
  mov %eax, %cr3
  mov $0x40620, %eax  // PAE, FXSAVE, vector exceptions and XSAVE
  mov %eax, %cr4
  mov $0xc0000080, %ecx  // EFER: long mode
  rdmsr
  or $0x100, %eax
  wrmsr
  lgdt segments_register
  mov $0x80000023, %eax  // paging, protection and floating point
  mov %eax, %cr0
  ljmp $8, $2f

  .code64
2:
  mov $STACK_TOP, %esp
  xor %ecx, %ecx
  xor %edx, %edx
  mov $0xe7, %eax  // XCR0: every register up to ZMM31
  xsetbv
  call bare_main

segments:
  .quad 0, 0x00209a0000000000
segments_register:
  .word 15
  .long segments

  .org 510
  .word 0xaa55

  .section .note.GNU-stack, "", @progbits
