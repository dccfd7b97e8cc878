#include "cli/bench/elements.h"

#include <math.h>
#include <string.h>

static const struct {
  int bits, mantissa, bias;  // no mantissa for integers
  double largest;
} formats[ncclNumTypes] = {
    {8, 0, 0, 0},        {8, 0, 0, 0},
    {32, 0, 0, 0},       {32, 0, 0, 0},
    {64, 0, 0, 0},       {64, 0, 0, 0},
    {16, 10, 15, 65504}, {32, 23, 127, 0x1.fffffep127},
    {64, 52, 1023, 0},   {16, 7, 127, 0x1.fep127},
    {8, 3, 7, 448},      {8, 2, 15, 57344},
};

size_t element_bytes(ncclDataType_t type) { return (size_t)formats[type].bits / 8; }
bool element_is_float(ncclDataType_t type) { return formats[type].mantissa > 0; }

static uint64_t all_bits(ncclDataType_t type) { return UINT64_MAX >> (64 - formats[type].bits); }
static bool is_signed(ncclDataType_t type) { return type == ncclInt8 || type == ncclInt32 || type == ncclInt64; }
static int64_t sign_extend(ncclDataType_t type, uint64_t bits) {
  return (int64_t)(bits > all_bits(type) / 2 ? bits | ~all_bits(type) : bits);
}

uint64_t element_load(ncclDataType_t type, const void *array, size_t index) {
  uint64_t bits = 0;
  memcpy(&bits, (const char *)array + index * element_bytes(type), element_bytes(type));
  return bits;
}

void element_store(ncclDataType_t type, void *array, size_t index, uint64_t bits) {
  memcpy((char *)array + index * element_bytes(type), &bits, element_bytes(type));
}

double element_decode(ncclDataType_t type, uint64_t bits) {
  int mantissa_bits = formats[type].mantissa;
  uint64_t magnitude = bits & all_bits(type) / 2, one = UINT64_C(1) << mantissa_bits, mantissa = bits & (one - 1);
  int exponent = (int)(magnitude >> mantissa_bits);
  double value = ldexp((double)(exponent > 0 ? one + mantissa : mantissa),
                       (exponent > 0 ? exponent : 1) - formats[type].bias - mantissa_bits);
  if (type == ncclFloat8e4m3 && magnitude == 0x7f) value = NAN;
  if (type != ncclFloat8e4m3 && exponent == 2 * formats[type].bias + 1) value = mantissa == 0 ? INFINITY : NAN;
  return bits != magnitude ? -value : value;
}

uint64_t element_encode(ncclDataType_t type, double value) {
  int mantissa_bits = formats[type].mantissa, bias = formats[type].bias;
  uint64_t sign = signbit(value) ? all_bits(type) / 2 + 1 : 0;
  if (isnan(value)) return all_bits(type) / 2;
  if (type == ncclFloat64) return element_load(type, &value, 0);
  double magnitude = fmin(fabs(value), formats[type].bits == 8 ? formats[type].largest : 2 * formats[type].largest);
  int exponent = magnitude < ldexp(1, 1 - bias) ? 1 - bias : ilogb(magnitude);
  double steps = nearbyint(ldexp(magnitude, mantissa_bits - exponent));
  if (ldexp(steps, exponent - mantissa_bits) > formats[type].largest)
    return sign | (uint64_t)(2 * bias + 1) << mantissa_bits;
  return sign | (((uint64_t)(exponent + bias - 1) << mantissa_bits) + (uint64_t)steps);
}

uint64_t element_combine(ncclDataType_t type, ncclRedOp_t op, uint64_t a, uint64_t b) {
  if (element_is_float(type)) {
    double x = element_decode(type, a), y = element_decode(type, b);
    if (op == ncclSum || op == ncclProd) return element_encode(type, op == ncclSum ? x + y : x * y);
    return element_encode(type, x == y ? x : op == ncclMax ? fmax(x, y) : fmin(x, y));
  }
  if (op == ncclSum || op == ncclProd) return (op == ncclSum ? a + b : a * b) & all_bits(type);
  bool is_less = is_signed(type) ? sign_extend(type, a) < sign_extend(type, b) : a < b;
  return is_less == (op == ncclMin) ? a : b;
}

uint64_t element_divide(ncclDataType_t type, uint64_t bits, int divisor) {
  return is_signed(type) ? (uint64_t)(sign_extend(type, bits) / divisor) & all_bits(type) : bits / (uint64_t)divisor;
}
