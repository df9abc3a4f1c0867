/* The EV events of one CQ. A thread takes them from a connection of its own, so that a channel can be woken.
 */
#pragma once

#include "device/device.h"
#include "include/mrc_ctl.h"

struct ev_queue;

/* The caller holds the device's lock, but not for closing. Opening returns 0 or an errno. */
int ev_queue_open(struct ev_queue **result, struct device *device, struct device_cq *cq, int entries);
void ev_queue_close(struct ev_queue *queue);
/* Gives the CQ its completion event, if it is armed and a poll would have something to say. */
void ev_queue_notify(struct ev_queue *queue);
/* Copies the first `size` bytes of each. Returns their number, or minus an errno. */
int ev_queue_take(struct ev_queue *queue, int most, void *events, size_t size);
