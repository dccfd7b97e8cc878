// A bare TCP connection between two ranks on loopback, polled without pause: the floor under every library's TCP.
#pragma once
#include <stdbool.h>
#include <stddef.h>

// Both ranks call it. Later calls do nothing.
void wire_connect(void);

// Sends and receives at once; either size may be 0.
bool wire_exchange(const void *in, size_t in_bytes, void *out, size_t out_bytes);
