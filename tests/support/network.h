// Hosts for tests in C: network namespaces on a bridge, whose cables a test can pull. Host 'a' is 10.9.0.1, and so on.
// Threads: the test's main thread makes the network, and any process that it forks may use it.
#pragma once
#include <stdbool.h>

enum { NETWORK_HOSTS = 4 };

// Starts the program again in namespaces of its own, and makes the hosts there. Returns false if the system forbids
// that.
bool network_create(char **argv);

// Moves the calling thread, and the threads that it starts, to the host.
void network_enter(char host);

// Drops, or passes again, all that one host sends to another. Nobody is told.
void network_drop(char from, char to, bool drops);

// Takes a host's cable out of the bridge, or puts it back.
void network_unplug(char host, bool is_unplugged);

// Limits the buffers of the sockets that are made from now on to 64 KiB. Otherwise a sender has 4 MiB from the start.
void network_limit_buffers(bool are_small);
