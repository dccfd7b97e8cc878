"""Prints the first GPU's name, and the GB/s of copies to the host and back on one stream, counting both directions."""

import ctypes
import sys
import time

BYTES = 64 << 20
ROUNDS = 10

cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    error = getattr(cuda, name)(*arguments)
    if error != 0:
        sys.exit(f"{name} gave CUDA error {error}")


def round_trips(host, device, rounds):
    started = time.perf_counter()
    for _ in range(rounds):
        call("cuMemcpyDtoHAsync_v2", host, device, ctypes.c_size_t(BYTES), None)
        call("cuMemcpyHtoDAsync_v2", device, host, ctypes.c_size_t(BYTES), None)
    call("cuStreamSynchronize", None)
    return 2 * BYTES * rounds / (time.perf_counter() - started) / 1e9


def main():
    context, host, device = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_ulonglong()
    name = ctypes.create_string_buffer(128)
    call("cuInit", 0)
    call("cuDeviceGetName", name, len(name), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemHostAlloc", ctypes.byref(host), ctypes.c_size_t(BYTES), 0)
    call("cuMemAlloc_v2", ctypes.byref(device), ctypes.c_size_t(BYTES))
    round_trips(host, device, 1)
    print(f"{name.value.decode()}\n{round_trips(host, device, ROUNDS)}")


main()
