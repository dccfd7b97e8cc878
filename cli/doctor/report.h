// This module prints the report of tutti doctor, as sections of aligned rows, and counts the problems in it.
#pragma once
#include <stdbool.h>

#include "base/interface.h"
#include "base/launcher.h"
#include "base/status.h"

struct doctor_report {
  int rank;  // under a launcher, ranks other than 0 print only their problems
  int problems, warnings;
  char reported[8 * MESSAGE_BYTES];  // the first problems, each ended by a null
};

void doctor_section(const struct doctor_report *report, const char *title);
void doctor_row(const struct doctor_report *report, const char *label, const char *format, ...) PRINTF_LIKE(3);

// Something that would make a job fail, or not do what was asked. One that a second check finds again counts once.
void doctor_problem(struct doctor_report *report, const char *format, ...) PRINTF_LIKE(2);

// Something that a job survives, but that does nothing, here or in NVIDIA's library. It leaves the exit status alone.
void doctor_warning(struct doctor_report *report, const char *format, ...) PRINTF_LIKE(2);

// Makes this thread's message a problem if `status` is a failure. Returns true if it is not.
bool doctor_passes(struct doctor_report *report, enum status status);

// Each of these prints one or more sections.
void examine_machine(struct doctor_report *report);
bool examine_plugins(struct doctor_report *report);  // returns whether a tuner is in use
void examine_settings(struct doctor_report *report);

// These add warnings to the section before: of lines in the configuration files, and of the csv tuner's rules.
void check_conf_lines(struct doctor_report *report);
void check_rule_file(struct doctor_report *report, const struct launch *launch, bool has_tuner);

// *chosen is left zeroed if no interface will do.
void examine_network(struct doctor_report *report, const struct launch *launch, struct interface *chosen);

// Collective: joins the launcher's job, and sends a message between the ranks.
void examine_reach(struct doctor_report *report, const struct interface *chosen);
