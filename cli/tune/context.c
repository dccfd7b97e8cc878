#include "cli/tune/context.h"

#include "cli/command.h"
#include "cli/memory.h"
#include "cli/order.h"
#include "cli/variables.h"

static void ignore(struct measurements *measurements, const char *ignored) {
  const char *before = NULL, *after = NULL;
  bool ignores_release = variables_get(ignored, "library") != NULL;
  for (size_t i = 0; i < measurements->count; i++) {
    struct measurement *one = &measurements->items[i];
    if (one->variables != before) {
      const char *rest = ignored;
      before = after = one->variables;
      for (struct variable name; variables_next(&rest, &name);) after = variables_set(after, name.name, NULL);
    }
    one->variables = after;
    if (ignores_release) one->release = NULL;
  }
}

static void share_release(struct measurements *measurements) {
  const char *release = NULL;
  for (size_t i = 0; i < measurements->count; i++) {
    const char *own = measurements->items[i].release;
    if (own != NULL && release != NULL && own != release) return;
    if (own != NULL) release = own;
  }
  for (size_t i = 0; i < measurements->count; i++) measurements->items[i].release = release;
}

static int keep_shared(int shared, int own) { return shared == own && own >= 0 ? shared : TUTTI_ANY; }

static void find_site_default(struct measurements *measurements) {
  struct setting shared = measurements->items[0].assigned;
  bool differ = false;
  for (size_t i = 0; i < measurements->count; i++) {
    const struct measurement *one = &measurements->items[i];
    shared = (struct setting){keep_shared(shared.algorithm, one->assigned.algorithm),
                              keep_shared(shared.protocol, one->assigned.protocol),
                              keep_shared(shared.channels, one->assigned.channels)};
    differ |=
        !setting_equals(one->asked, measurements->items[0].asked) || one->variables != measurements->items[0].variables;
  }
  size_t renamed = 0;
  for (size_t i = 0; i < measurements->count; i++) {
    struct measurement *one = &measurements->items[i];
    // Its name says that it is the default's, but its channels were fixed where others' were not.
    if (setting_is_default(one->setting) && one->assigned.channels > 0 && shared.channels == TUTTI_ANY)
      one->setting.channels = one->assigned.channels;
    if (!differ || setting_is_default(shared) || !setting_equals(one->asked, shared)) continue;
    one->setting = DEFAULT_SETTING;
    one->asked_channels = UNKNOWN;
    renamed++;
  }
  if (renamed > 0)
    command_warn("every run has %s forced, so those with nothing else are the default", setting_describe(shared).text);
}

void contexts_settle(struct measurements *measurements, const char *ignored) {
  if (measurements->count == 0) return;
  if (ignored != NULL) ignore(measurements, ignored);
  share_release(measurements);
  find_site_default(measurements);
}

int context_compare(const struct measurement *a, const struct measurement *b) {
  if (a->release != b->release)
    return a->release == NULL ? 1 : b->release == NULL ? -1 : strverscmp(b->release, a->release);
  if (a->variables == b->variables) return 0;
  ORDER_BY(variables_count(a->variables), variables_count(b->variables));
  return strcmp(a->variables, b->variables);
}

char *context_describe_change(const struct measurement *usual, const struct measurement *own) {
  char *variables = variables_describe_change(usual->variables, own->variables);
  if (usual->release == own->release) return variables;
  char *text =
      format_text("the library's release %s instead of %s%s%s", own->release != NULL ? own->release : "unknown",
                  usual->release != NULL ? usual->release : "unknown", *variables != '\0' ? "; " : "", variables);
  free(variables);
  return text;
}
