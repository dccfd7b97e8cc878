// Forced into every file of a second build of the library, for bench/check_cost.c alone. It compiles out what a small
// call does to catch failures, which leaves a library that is fit for nothing but a job in which nothing goes wrong.
#pragma once
#if __has_include("link/presence.h")  // CMake's probes of the compiler get this file too
#include "base/fault.h"
#include "base/journal.h"
#include "link/presence.h"

#define fault_check(fault) ((void)(fault), STATUS_OK)
#define presence_is_gone(presence) ((void)(presence), false)
#define signature_finish(begun, op, root, number) ((struct signature){0, 0})
#define signature_equal(a, b) ((void)(a), (void)(b), true)
#define journal_record(journal, number, signature) ((void)0)

// Taking the handle, which lets another thread abort safely, is the only exchange on a call's path. The others only
// keep messages from being repeated.
#undef atomic_exchange_explicit
#define atomic_exchange_explicit(word, value, order) ((void)(word), false)
#endif
