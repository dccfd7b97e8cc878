#include "base/link_rate.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/descriptor.h"
#include "base/interface.h"
#include "base/settings.h"

// 0 if the driver states none. /sys/class/net has the same figure, but for the namespace in which it was mounted.
static int32_t read_speed(const char name[IF_NAMESIZE]) {
  struct ethtool_cmd settings = {.cmd = ETHTOOL_GSET};
  struct ifreq request = {.ifr_data = (char *)&settings};
  memcpy(request.ifr_name, name, IF_NAMESIZE);
  int fd = DESCRIPTOR_OPEN(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  uint32_t mbits = ioctl(fd, SIOCETHTOOL, &request) == 0 ? (uint32_t)settings.speed_hi << 16 | settings.speed : 0;
  descriptor_close(&fd);
  return mbits <= INT32_MAX && mbits != UINT16_MAX ? (int32_t)mbits : 0;  // drivers write "unknown" in both widths
}

enum status link_rate_find(const union address *address, struct link_rate *out) {
  *out = (struct link_rate){.origin = RATE_FROM_SETTING};
  TRY(setting_integer(SETTING_TUTTI_LINK_MBITS, &out->mbits));
  if (out->mbits > 0) return STATUS_OK;
  out->origin = RATE_OF_LOOPBACK;
  if (address_is_loopback(address)) return STATUS_OK;
  struct interfaces all;
  TRY(interfaces_list(&all));
  for (const struct interface *item = all.items; item < all.items + all.count; item++) {
    if (address_same_network(&item->address, address, NULL)) memcpy(out->interface, item->name, IF_NAMESIZE);
  }
  free(all.items);
  int32_t speed = read_speed(out->interface);
  out->origin = speed > 0 ? RATE_FROM_INTERFACE : RATE_BY_DEFAULT;
  out->mbits = speed > 0 ? speed : DEFAULT_LINK_MBITS;
  return STATUS_OK;
}

struct link_rate_text link_rate_describe(const struct link_rate *rate) {
  struct link_rate_text out = {"not limited, over loopback"};
  if (rate->origin == RATE_FROM_SETTING) {
    snprintf(out.text, sizeof out.text, "%d Mbit/s, from TUTTI_LINK_MBITS", rate->mbits);
  } else if (rate->origin == RATE_FROM_INTERFACE) {
    snprintf(out.text, sizeof out.text, "%d Mbit/s, the speed of %.15s", rate->mbits, rate->interface);
  } else if (rate->origin == RATE_BY_DEFAULT) {
    snprintf(out.text, sizeof out.text, "%d Mbit/s by default, since %.15s states no speed; TUTTI_LINK_MBITS sets it",
             rate->mbits, rate->interface);
  }
  return out;
}
