// This module computes with NCCL's element types. It is the reference for checking results, so it is written from the
// types' definitions and shares no code with the library.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tutti/nccl.h"

size_t element_bytes(ncclDataType_t type);
bool element_is_float(ncclDataType_t type);

// An element's bits, in the low end of a word.
uint64_t element_load(ncclDataType_t type, const void *array, size_t index);
void element_store(ncclDataType_t type, void *array, size_t index, uint64_t bits);

// For float types. Encoding rounds to nearest and ties to even, and the 8-bit types saturate.
double element_decode(ncclDataType_t type, uint64_t bits);
uint64_t element_encode(ncclDataType_t type, double value);

// `op` is Sum, Prod, Max or Min.
uint64_t element_combine(ncclDataType_t type, ncclRedOp_t op, uint64_t a, uint64_t b);
uint64_t element_divide(ncclDataType_t type, uint64_t bits, int divisor);
