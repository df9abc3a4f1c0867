/* The objects that mrc.h leaves opaque. None can be destroyed while it has `users`. */
#pragma once

#include "device/device.h"
#include "ev_queue.h"

struct mrc_context {
    struct device *device;
    unsigned users;
    uint32_t version_used;
    struct mrc_ctl_cc_nscc_cfg queried_cc; /* What the last query of a congestion profile points to. */
};

struct mrc_comp_channel {
    struct mrc_context *context;
    unsigned users;
    struct notices events;
};

struct mrc_cq {
    struct device_cq base;
    struct mrc_context *context;
    unsigned users;
    struct mrc_comp_channel *channel;
    void *cq_context;
    struct ev_queue *evs; /* A CQ of EV events has this, and no ring. */
};

struct mrc_qp_hint {
    struct mrc_context *context;
    unsigned users;
    struct mrc_qp_hint_attr attr;
};

/* All that `mrc_modify_qp` can set. */
struct attributes {
    struct ibv_qp_attr verbs;
    struct mrc_qp_attr mrc;
    int verbs_given; /* The masks of every call since the last reset. */
};

struct mrc_qp {
    struct device_qp base;
    struct mrc_context *context;
    struct mrc_qp_init_attr init;
    struct attributes attributes;
};

/* For a function with `to`, `from` and `mask`: copies the member if the mask has its flag. */
#define COPY_IF(flag, member) (mask & (flag) ? (void)(to->member = from->member) : (void)0)

/* attributes.c. Changing returns 0 or an errno, and may leave `attributes` half changed. */
struct attributes default_attributes(const struct device *device);
int change_attributes(struct attributes *attributes, const struct mrc_context *context,
                      const struct ibv_qp_attr *verbs, int verbs_mask, const struct mrc_qp_attr *mrc,
                      int mrc_mask);
void apply_attributes(struct nic_qp *qp, const struct attributes *attributes, const struct device *device);

static inline enum ibv_qp_state state_of(const struct mrc_qp *qp)
{
    return qp->base.nic.failed ? IBV_QPS_ERR : qp->attributes.verbs.qp_state;
}

static inline bool is_blank(const uint8_t vendor_cfg[MRC_MAX_VENDOR_CFG_SIZE])
{
    static const uint8_t zeros[MRC_MAX_VENDOR_CFG_SIZE];

    return !memcmp(vendor_cfg, zeros, sizeof zeros);
}

/* The smallest ring that has that many, or else the largest. */
static inline uint32_t ring_entries(uint32_t wanted)
{
    uint32_t entries = MRCNIC_MIN_RING_ENTRIES;

    while (entries < wanted && entries < MRCNIC_MAX_RING_ENTRIES)
        entries *= 2;
    return entries;
}
