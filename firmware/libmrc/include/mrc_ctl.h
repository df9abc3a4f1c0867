/* The MRC controller API, version 1.0.1, as mrcnic's lib_mrc.so offers it.
 *
 * Names, layouts and values are those of the OCP's header, so a program may be compiled against either.
 * Unless a comment says otherwise, a function fails with -1, sets errno and changes nothing.
 */
#ifndef MRCNIC_MRC_CTL_H
#define MRCNIC_MRC_CTL_H

#include "mrc.h"
#include "mrc_ctl_api_ver.h"

#ifdef __cplusplus
extern "C" {
#endif

/* mrcnic has no vendor settings: these bytes must be zeros. */
#define MRC_CTL_MAX_VENDOR_CFG_SIZE 128

/* ---- The device ---- */

enum mrc_ctl_protocol_version { MRC_CTL_PROTOCOL_VERSION_0 = 0, MRC_CTL_PROTOCOL_VERSION_1 = 1 };

enum mrc_ctl_attr_opt {
    MRC_CTL_OPT_CAP_EV_PROFILE_MODIFY_ONLINE = 0x01,
    MRC_CTL_OPT_CAP_CC_PROFILE_MODIFY_ONLINE = 0x02,
    MRC_CTL_OPT_CAP_EV_EVENT = 0x04,
    MRC_CTL_OPT_CAP_EV_EXPLICIT_RANGE = 0x08,
    MRC_CTL_OPT_CAP_EV_EVENT_PRECISE_DROP_CNT = 0x10,
    MRC_CTL_OPT_CAP_EP_OP_EV_PROBE = 0x20
};

struct mrc_ctl_device_attr {
    uint32_t mrc_ctl_protocol_version;
    struct {
        uint32_t ev_max_fmt_profiles, ev_max_profiles;
        uint32_t ev_max_count, ev_free_count; /* The NIC's EV rows, which only profiles in use take. */
        uint32_t ev_max_count_profile, ev_count_align, ev_max_width;
        uint32_t ev_fmt_mode_mask, ev_mode_mask, ev_op_max_entries;
    } ev;
    struct {
        uint32_t cc_max_profiles;
        const char **algorithms; /* It ends with a null. */
    } cc;
    uint32_t phy_port_mask; /* Here a port is a plane. They count from 1, and so do these bits. */
    uint32_t opt_attr;      /* Of `mrc_ctl_attr_opt`. */
};

void mrc_ctl_query_version(uint32_t *current, uint32_t *oldest, uint32_t *vendor, uint32_t *oldest_vendor);
int mrc_ctl_query_device(struct ibv_context *verbs, struct mrc_ctl_device_attr *attr);
int mrc_ctl_query_device_ex(struct ibv_context *verbs, struct mrc_context *context,
                            struct mrc_ctl_device_attr *attr, int *supported);

/* ---- Ports ---- */

enum mrc_ctl_port_admin_state { MRC_CTL_PORT_ADMIN_DISABLED, MRC_CTL_PORT_ADMIN_ENABLED };

enum mrc_ctl_port_attr_mask { MRC_CTL_PORT_ADMIN_STATE = 0x1 };

struct mrc_ctl_port_attr {
    enum mrc_ctl_port_admin_state port_admin_state;
};

int mrc_ctl_query_port(struct mrc_context *context, uint8_t port, struct mrc_ctl_port_attr *attr, int mask);
int mrc_ctl_modify_port(struct mrc_context *context, uint8_t port, struct mrc_ctl_port_attr *attr, int mask);

/* ---- Profiles ----
 *
 * An id that is not in use is a profile in INIT. It moves a step at a time, and not out of ONLINE while it
 * has users. The EV and the congestion profile 0 begin ONLINE, with the scenario's settings. A query gives
 * every attribute that needs no array, whatever the mask.
 */

enum mrc_ctl_profile_state { MRC_CTL_PROFILE_INIT, MRC_CTL_PROFILE_OFFLINE, MRC_CTL_PROFILE_ONLINE };

/* ---- The formats of EVs ---- */

enum mrc_ctl_ev_fmt_mode {
    MRC_CTL_EV_FMT_MODE_STEV = 0x1, /* 32 bits: the flow label above the UDP source port. */
    MRC_CTL_EV_FMT_MODE_SRV6 = 0x2, /* An address, and perhaps that of an SRH. */
    MRC_CTL_EV_FMT_MODE_UDP = 0x4   /* 16 bits. */
};

enum mrc_ctl_ev_fmt_op { MRC_CTL_EV_FMT_OP_MODIFY_FIELDS, MRC_CTL_EV_FMT_OP_QUERY_FIELDS };

enum mrc_ctl_ev_fmt_profile_attr_mask {
    MRC_CTL_EV_FMT_PROFILE_STATE = 0x1,
    MRC_CTL_EV_FMT_PROFILE_CUR_STATE = 0x2,
    MRC_CTL_EV_FMT_PROFILE_MODE = 0x4,
    MRC_CTL_EV_FMT_PROFILE_OP = 0x8,
    MRC_CTL_EV_FMT_VENDOR_CFG = INT32_MIN
};

struct mrc_ctl_ev_fmt_field {
    uint8_t width;
};

/* A query into an array that is too short fails with E2BIG, and leaves the length that it needs. */
struct mrc_ctl_ev_fmt_profile_attr {
    enum mrc_ctl_profile_state profile_state, cur_profile_state;
    enum mrc_ctl_ev_fmt_mode ev_fmt_mode;
    struct {
        enum mrc_ctl_ev_fmt_op op;
        struct mrc_ctl_ev_fmt_field *fmt_fields;
        int fmt_field_count;
    } ev_fmt_op;
    uint8_t vendor_cfg[MRC_CTL_MAX_VENDOR_CFG_SIZE];
};

int mrc_ctl_modify_ev_fmt_profile(struct mrc_context *context, uint64_t id,
                                  struct mrc_ctl_ev_fmt_profile_attr *attr, int mask);
int mrc_ctl_query_ev_fmt_profile(struct mrc_context *context, uint64_t id,
                                 struct mrc_ctl_ev_fmt_profile_attr *attr, int mask);

/* ---- EV profiles ---- */

#define MRC_CTL_EV_MAX_BYTES 32
#define MRC_CTL_EV_UNPOPULATED ((struct mrc_ctl_ev){.val = {0}, .port = 0})

/* An entropy is a uint32_t at its start. Addresses are as on the wire. */
typedef uint8_t mrc_ctl_ev_t[MRC_CTL_EV_MAX_BYTES];

struct mrc_ctl_ev {
    mrc_ctl_ev_t val;
    uint8_t port;
};

enum mrc_ctl_ev_state {
    MRC_CTL_EV_GOOD = 0x1,
    MRC_CTL_EV_ASSUMED_BAD = 0x2,
    MRC_CTL_EV_DENIED = 0x4,
    MRC_CTL_EV_UNKNOWN = INT32_MIN
};

enum mrc_ctl_ev_mode { MRC_CTL_EV_MODE_AUTO = 0x1, MRC_CTL_EV_MODE_EXP = 0x2, MRC_CTL_EV_MODE_GEN = 0x4 };

enum mrc_ctl_ev_op {
    MRC_CTL_EV_OP_REPLACE_EV,
    MRC_CTL_EV_OP_MODIFY_EV_STATE,
    MRC_CTL_EV_OP_QUERY_EV_STATE,
    MRC_CTL_EV_OP_QUERY_EV_ARRAY
};

enum mrc_ctl_ev_fields_op { MRC_CTL_EV_FIELDS_OP_MODIFY_FIELDS, MRC_CTL_EV_FIELDS_OP_QUERY_FIELDS };

enum mrc_ctl_ev_profile_attr_mask {
    MRC_CTL_EV_PROFILE_STATE = 0x001,
    MRC_CTL_EV_PROFILE_CUR_STATE = 0x002,
    MRC_CTL_EV_PROFILE_MODE = 0x004,
    MRC_CTL_EV_PROFILE_FMT_ID = 0x008,
    MRC_CTL_EV_PROFILE_COUNT = 0x010,
    MRC_CTL_EV_PROFILE_MIN_ACTIVE = 0x020,
    MRC_CTL_EV_PROFILE_EVENT_MASK = 0x040,
    MRC_CTL_EV_PROFILE_EV_OP = 0x080,
    MRC_CTL_EV_PROFILE_EV_FIELDS_OP = 0x100, /* Not together with the one before. */
    MRC_CTL_EV_PROFILE_VENDOR_CFG = INT32_MIN
};

/* It is `init_val`, with a number from `min_val` to `max_val` spread over the bits of `mask`. */
struct mrc_ctl_ev_field {
    uint32_t width, init_val, min_val, max_val, mask;
};

enum mrc_ctl_ev_op_flags { MRC_CTL_EV_OP_F_ALL_COPIES = 0x1 };

struct mrc_ctl_ev_op_entry {
    struct mrc_ctl_ev ev, ev_new;
    enum mrc_ctl_ev_state state;
    uint32_t flags;
};

struct mrc_ctl_ev_profile_attr {
    enum mrc_ctl_profile_state profile_state, cur_profile_state;
    enum mrc_ctl_ev_mode ev_mode;
    uint64_t ev_fmt_profile_id;
    uint32_t ev_count, ev_min_active;
    int ev_event_mask; /* Of GOOD and ASSUMED_BAD. */
    struct {
        enum mrc_ctl_ev_op op;
        struct mrc_ctl_ev_op_entry *entries;
        int entry_count;
    } ev_op;
    struct {
        enum mrc_ctl_ev_fields_op op;
        struct mrc_ctl_ev_field *fields;
        int field_count;
    } ev_fields_op;
    uint8_t vendor_cfg[MRC_CTL_MAX_VENDOR_CFG_SIZE];
};

int mrc_ctl_modify_ev_profile(struct mrc_context *context, uint64_t id, struct mrc_ctl_ev_profile_attr *attr,
                              int mask);
int mrc_ctl_query_ev_profile(struct mrc_context *context, uint64_t id, struct mrc_ctl_ev_profile_attr *attr,
                             int mask);

/* ---- Congestion profiles ---- */

enum mrc_ctl_cc_profile_attr_mask {
    MRC_CTL_CC_PROFILE_STATE = 0x1,
    MRC_CTL_CC_PROFILE_CUR_STATE = 0x2,
    MRC_CTL_CC_PROFILE_ALGORITHM = 0x4,
    MRC_CTL_CC_PROFILE_CONFIG = 0x8,
    MRC_CTL_CC_PROFILE_VENDOR_CFG = INT32_MIN
};

/* Bytes and nanoseconds. A `qa_threshold` of UINT32_MAX is never reached. */
struct mrc_ctl_cc_nscc_cfg {
    uint8_t disable_qa;
    uint32_t adjust_bytes_threshold, adjust_period_threshold, base_rtt;
    float eta, fi, fi_scale, gamma, max_md_jump;
    uint32_t max_cwnd;
    uint8_t qa_gate;
    uint32_t qa_threshold, target_delay;
};

struct mrc_ctl_cc_profile_attr {
    enum mrc_ctl_profile_state profile_state, cur_profile_state;
    const char *algorithm; /* With null the window stays at `max_cwnd`. */
    const void *cc_config; /* After a query it is the context's, until the next one. Null with a plug-in. */
    uint8_t vendor_cfg[MRC_CTL_MAX_VENDOR_CFG_SIZE];
};

int mrc_ctl_modify_cc_profile(struct mrc_context *context, uint64_t id, struct mrc_ctl_cc_profile_attr *attr,
                              int mask);
int mrc_ctl_query_cc_profile(struct mrc_context *context, uint64_t id, struct mrc_ctl_cc_profile_attr *attr,
                             int mask);

/* ---- EV events ---- */

struct mrc_ctl_ev_event {
    uint64_t profile_id;
    struct mrc_ctl_ev ev;
    uint32_t drop_count; /* Since the one before. */
#if MRC_CTL_API_VER_USED >= MRC_CTL_API_VER(1, 0, 1)
    enum mrc_ctl_ev_state state;
#endif
};

/* It fails with null. Arm and destroy it as any CQ. */
struct mrc_cq *mrc_ctl_create_ev_event_cq(struct mrc_context *context, int entries, void *cq_context,
                                          struct mrc_comp_channel *channel, int comp_vector);
/* It fails with minus the errno. */
int mrc_ctl_poll_ev_event(struct mrc_cq *cq, int most, struct mrc_ctl_ev_event *events);

/* ---- Probes ---- */

enum mrc_ctl_ep_op_type { MRC_CTL_EP_OP_EV_PROBE, MRC_CTL_EP_OP_PORT_STATUS_UPDATE };

struct mrc_ctl_ep_req {
    uint16_t req_id;
    union ibv_gid sgid, dgid;
    enum mrc_ctl_ev_fmt_mode ev_fmt_mode;
    struct mrc_ctl_ev req_ev;
    union {
        struct {
            uint32_t port_status;
        } port_status_update;
    } op;
};

struct mrc_ctl_ep_rsp {
    uint16_t req_id;
    uint8_t port;
    unsigned int rtt; /* Nanoseconds. */
    uint8_t adj_svc_time;
};

/* The timeout is of simulated time. With ETIMEDOUT it still gives the answers that came. */
int mrc_ctl_ep_batch_send_wait(struct mrc_context *context, uint8_t dscp, enum mrc_ctl_ep_op_type type,
                               struct mrc_ctl_ep_req *requests, int count, uint32_t timeout_ns,
                               struct mrc_ctl_ep_rsp *answers, int *answered);

#ifdef __cplusplus
}
#endif

#endif
