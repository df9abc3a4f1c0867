/* The NIC with one QP and one region. A function that can fail returns null, or else why it did. */
#pragma once

#include "text.h"

/* All of the DRAM that the NIC reaches, but for the rings at its start. */
extern uint8_t *host_region;
extern uint32_t host_region_bytes;

const char *host_start(void);
bool host_link_is_up(void);
/* These two end any connection. */
void host_set_address(uint64_t mac, const uint8_t ip[16], bool ipv6);
const char *host_open(const char *transport, struct card *own);
const char *host_connect(const struct card *peer);
/* Waits for its end. `immediate` is null for a plain Write. */
const char *host_write(uint32_t offset, uint32_t bytes, uint64_t remote_offset, const uint32_t *immediate,
                       uint64_t *cycles);
/* Prints the WriteIMMs and failures that have come. */
void host_poll(void);
void host_counters(void (*each)(const char *name, uint32_t count));
