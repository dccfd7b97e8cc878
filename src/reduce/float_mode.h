// A program may flush subnormals or change the rounding on some ranks only, and all ranks must still get the same bits.
// Arithmetic therefore runs between float_mode_enter and float_mode_leave, in IEEE's default mode.
// Threads: any. The mode is the thread's own.
#pragma once
#include <stdint.h>

#if defined(__x86_64__)
#define FLOAT_CONTROL_BITS UINT64_C(0xffc0)  // MXCSR without its sticky flags
#define FLOAT_CONTROL_DEFAULT UINT64_C(0x1f80)
static inline uint64_t float_control_read(void) {
  uint32_t word;
  __asm__ volatile("stmxcsr %0" : "=m"(word));
  return word;
}
static inline void float_control_write(uint64_t value) {
  uint32_t word = (uint32_t)value;
  __asm__ volatile("ldmxcsr %0" : : "m"(word) : "memory");
}
#elif defined(__aarch64__)
#define FLOAT_CONTROL_BITS UINT64_MAX
#define FLOAT_CONTROL_DEFAULT UINT64_C(0)
static inline uint64_t float_control_read(void) {
  uint64_t value;
  __asm__ volatile("mrs %0, fpcr" : "=r"(value));
  return value;
}
static inline void float_control_write(uint64_t value) { __asm__ volatile("msr fpcr, %0" : : "r"(value) : "memory"); }
#else
#error "Tutti supports x86-64 and AArch64"
#endif

struct float_mode {
  uint64_t control;
};

static inline struct float_mode float_mode_enter(void) {
  struct float_mode previous = {float_control_read()};
  if ((previous.control & FLOAT_CONTROL_BITS) != FLOAT_CONTROL_DEFAULT) float_control_write(FLOAT_CONTROL_DEFAULT);
  return previous;
}

static inline void float_mode_leave(struct float_mode previous) {
  if ((previous.control & FLOAT_CONTROL_BITS) != FLOAT_CONTROL_DEFAULT) float_control_write(previous.control);
}
