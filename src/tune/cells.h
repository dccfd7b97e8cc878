// Sets of cells of the cost table, and the settings that name them.
// Threads: any.
#pragma once
#include <stdint.h>

#include "base/status.h"
#include "base/types.h"

// Bit row * PROTOCOLS + protocol.
typedef uint32_t cell_set;
enum { CELLS = TABLE_ROWS * PROTOCOLS, ALL_CELLS = (1 << CELLS) - 1, NO_CELL = -1 };

static inline cell_set cells_in_row(int row) { return ((1U << PROTOCOLS) - 1) << row * PROTOCOLS; }
static inline cell_set cells_in_column(int protocol) { return ALL_CELLS / ((1U << PROTOCOLS) - 1) << protocol; }

// What a setting allows for each tuned collective, and last for everything else.
struct cell_filter {
  cell_set allowed[TUNED_COLLECTIVES + 1];
};

enum filter_kind { FILTER_ALGORITHMS = 1, FILTER_PROTOCOLS = 2, FILTER_EITHER = 3 };

// Reads `[list][;collective:list]...`, where a list is `[^]name[,name]...`. NULL allows everything. With
// FILTER_EITHER, a name may also be both at once, as in RING_LL.
MUST_USE enum status cell_filter_parse(const char *text, enum filter_kind kind, struct cell_filter *out);
