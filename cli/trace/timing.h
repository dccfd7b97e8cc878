// Where the time of one communicator's calls goes: to moving data, or to waiting for the rank that arrives last.
#pragma once
#include "cli/trace/meeting.h"

struct timing_sheet {
  const struct roster *roster;
  struct findings *findings;
  struct arrivals arrivals;
  struct latecomer *latecomers;  // owned; one for each file
};

void timing_begin(struct timing_sheet *sheet, const struct roster *roster, struct findings *findings);

// The ranks agree on the call, and all have finished it.
void timing_add_meeting(struct timing_sheet *sheet, const struct meeting *meeting);

// Counts the file's current call by itself.
void timing_add_alone(struct timing_sheet *sheet, struct rank_file *file);
void timing_end(struct timing_sheet *sheet);
