// Forced into every file of a second build of the library, for bench/check_cost.c alone. It compiles out what a small
// call does to catch failures, which leaves a library that is fit for nothing but a job in which nothing goes wrong.
#pragma once
#if __has_include("transport/shm/rank_state.h")  // CMake's probes of the compiler get this file too
#include "base/call_history.h"
#include "base/error_slot.h"
#include "transport/shm/rank_state.h"

#define error_slot_check(error_slot) ((void)(error_slot), STATUS_OK)
#define rank_state_is_gone(rank_state) ((void)(rank_state), false)
#define signature_finish(begun, op, root, number) ((struct signature){0, 0})
#define signature_equal(a, b) ((void)(a), (void)(b), true)
#define call_history_record(call_history, number, signature) ((void)0)

// Taking the handle, which lets another thread abort safely, is the only exchange on a call's path. The others only
// keep messages from being repeated.
#undef atomic_exchange_explicit
#define atomic_exchange_explicit(word, value, order) ((void)(word), false)
#endif
