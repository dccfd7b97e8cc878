// The sections of the doctor's report.
#pragma once
#include "base/interface.h"
#include "base/launcher.h"
#include "cli/doctor/checkup.h"

void examine_machine(struct checkup *checkup);
void examine_plugins(struct checkup *checkup);
void examine_settings(struct checkup *checkup);

// *chosen is left zeroed if no interface will do.
void examine_network(struct checkup *checkup, const struct launch *launch, struct interface *chosen);

// Collective: joins the launcher's job, and sends a message between the ranks.
void examine_reach(struct checkup *checkup, const struct interface *chosen);
