/* The MRC application API, version 1.0.1, as mrcnic's lib_mrc.so offers it.
 *
 * Names, layouts and values are those of the OCP's header, so a program may be compiled against either.
 * A failure always sets errno. The comments say what is returned then: null, -1, or "the errno".
 */
#ifndef MRCNIC_MRC_H
#define MRCNIC_MRC_H

#include <infiniband/verbs.h>
#include <stdint.h>

#include "mrc_api_ver.h"

#ifdef __cplusplus
extern "C" {
#endif

/* mrcnic has no vendor settings: these bytes must be zeros. */
#define MRC_MAX_VENDOR_CFG_SIZE 128

/* ---- Devices and contexts ---- */

enum mrc_protocol_version { MRC_PROTOCOL_VERSION_0 = 0 /* Any. */, MRC_PROTOCOL_VERSION_1 = 1 };

enum mrc_device_cap {
    MRC_DEVICE_CAP_TRIM_NACK = 0x1,
    MRC_DEVICE_CAP_DYNAMIC_MPR = 0x2,
    MRC_DEVICE_CAP_SVC_TIME = 0x4
};

/* Every MPR counts 128 PSNs as one. A `_dest` is the responder's limit, and its twin the requester's. */
struct mrc_device_attr {
    uint32_t mrc_protocol_version;
    struct {
        uint16_t max_wimm, max_wimm_dest;
    } wimm_attr;
    struct {
        uint8_t max_mpr, mpr_resolution;
    } mpr_attr;
    struct {
        uint32_t max_qp_hint;
    } qp_attr;
    uint32_t cap; /* Of `mrc_device_cap`. */
};

struct mrc_context;

struct mrc_context_attr {
    uint32_t mrc_api_version_used, mrc_vendor_api_version_used;
};

void mrc_query_version(uint32_t *current, uint32_t *oldest, uint32_t *vendor, uint32_t *oldest_vendor);

/* `supported` is 0 for a device of another provider. They fail with -1. */
int mrc_query_device(struct ibv_context *verbs, struct mrc_device_attr *attr, int *supported);
int mrc_query_device_ex(struct ibv_context *verbs, struct mrc_context *context, struct mrc_device_attr *attr,
                        int *supported);

/* `attr` may be null. They fail with null and -1. */
struct mrc_context *mrc_create_context(struct ibv_context *verbs, struct mrc_context_attr *attr);
int mrc_destroy_context(struct mrc_context *context);

/* ---- Completions ---- */

struct mrc_comp_channel;
struct mrc_cq;

/* These fail with the errno, or null. */
int mrc_create_comp_channel(struct mrc_context *context, struct mrc_comp_channel **channel);
int mrc_destroy_comp_channel(struct mrc_comp_channel *channel);
struct mrc_cq *mrc_create_cq(struct mrc_context *context, int entries, void *cq_context,
                             struct mrc_comp_channel *channel, int comp_vector);
int mrc_destroy_cq(struct mrc_cq *cq);
int mrc_req_notify_cq(struct mrc_cq *cq, int solicited_only);

/* And these with -1. */
int mrc_poll_cq(struct mrc_cq *cq, int most, struct ibv_wc *completions);
int mrc_get_comp_channel_fd(struct mrc_comp_channel *channel, int *fd);
int mrc_get_cq_event(struct mrc_comp_channel *channel, struct mrc_cq **cq, void **cq_context);

/* Destroying a CQ or a QP waits until each of its events has been acknowledged. */
void mrc_ack_cq_events(struct mrc_cq *cq, unsigned int count);

/* ---- Hints, which mrcnic keeps and does not act on ---- */

struct mrc_qp_hint;

struct mrc_qp_hint_attr {
    int num_qps_per_peer, num_send_peers, num_remote_recv_peers;
    uint8_t vendor_cfg[MRC_MAX_VENDOR_CFG_SIZE];
};

struct mrc_qp_hint_init_attr {
    struct mrc_qp_hint_attr attr;
};

enum mrc_qp_hint_attr_mask {
    MRC_QP_HINT_NUM_QPS_PER_PEER = 0x1,
    MRC_QP_HINT_NUM_SEND_PEERS = 0x2,
    MRC_QP_HINT_NUM_REMOTE_RECV_PEERS = 0x4,
    MRC_QP_HINT_VENDOR_CFG = INT32_MIN
};

/* They fail with null or -1. */
struct mrc_qp_hint *mrc_create_qp_hint(struct mrc_context *context, struct mrc_qp_hint_init_attr *init);
int mrc_query_qp_hint(struct mrc_qp_hint *hint, struct mrc_qp_hint_attr *attr, int mask);
int mrc_modify_qp_hint(struct mrc_qp_hint *hint, struct mrc_qp_hint_attr *attr, int mask);
int mrc_destroy_qp_hint(struct mrc_qp_hint *hint);

/* ---- QPs ---- */

struct mrc_qp;

struct mrc_qp_init_attr {
    void *qp_context;
    struct mrc_cq *send_cq, *recv_cq;
    struct ibv_qp_cap cap; /* Comes back as what the QP really has. */
    int sq_sig_all;
    struct ibv_pd *pd;
    uint64_t send_ops_flags; /* Of `ibv_qp_create_send_ops_flags`. */
    enum mrc_protocol_version protocol_version;
};

enum mrc_qp_cap {
    MRC_QP_CAP_TRIM_NACK_DEST_UNSUPPORTED = 0x1,
    MRC_QP_CAP_DYNAMIC_MPR = 0x2,
    MRC_QP_CAP_SVC_TIME_DEST_UNSUPPORTED = 0x4
};

/* What a program does not set is as the fabric's scenario says. */
struct mrc_qp_attr {
    struct {
        uint8_t mpr, mpr_dest;
    } mpr;
    struct {
        uint16_t max_wimm, max_wimm_dest;
    } wimm;
    uint8_t timeout; /* Doublings of 1.024 us. */
    struct {
        uint64_t ev_profile_id, cc_profile_id;
    } profile; /* 0 is the scenario's. A controller makes others, with mrc_ctl.h. */
    struct {
        uint8_t linear_cnt, exp_cnt;
    } retry;
    struct mrc_qp_hint *qp_hint;
    uint32_t cap; /* Of `mrc_qp_cap`. */
    uint8_t vendor_cfg[MRC_MAX_VENDOR_CFG_SIZE];
};

enum mrc_qp_attr_mask {
    MRC_QP_MAX_WIMM = 0x001,
    MRC_QP_MAX_WIMM_DEST = 0x002,
    MRC_QP_MPR = 0x004,
    MRC_QP_MPR_DEST = 0x008,
    MRC_QP_TIMEOUT = 0x010,
    MRC_QP_EV_PROFILE_ID = 0x020,
    MRC_QP_CC_PROFILE_ID = 0x040,
    MRC_QP_HINT = 0x080,
    MRC_QP_RETRY_CNT = 0x100,
    MRC_QP_CAP = 0x200,
    MRC_QP_VENDOR_CFG = INT32_MIN
};

/* These fail with null, or the errno. A modification that fails changes nothing. */
struct mrc_qp *mrc_create_qp(struct mrc_context *context, struct mrc_qp_init_attr *init);
int mrc_destroy_qp(struct mrc_qp *qp);
int mrc_modify_qp(struct mrc_qp *qp, struct ibv_qp_attr *verbs, int verbs_mask, struct mrc_qp_attr *mrc,
                  int mrc_mask);
int mrc_query_qp(struct mrc_qp *qp, struct ibv_qp_attr *verbs, int verbs_mask, struct mrc_qp_attr *mrc,
                 int mrc_mask, struct mrc_qp_init_attr *init);
int mrc_post_send(struct mrc_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused);

/* And these with -1. */
int mrc_post_recv(struct mrc_qp *qp, struct ibv_recv_wr *first, struct ibv_recv_wr **refused);
int mrc_get_qpn(struct mrc_qp *qp, uint32_t *number);

/* ---- Asynchronous events ---- */

struct mrc_async_event {
    union {
        struct mrc_cq *cq;
        struct mrc_qp *qp;
        int port_num;
    } element;
    enum ibv_event_type event_type;
};

/* It waits on the `async_fd` of the verbs context, unless that is non-blocking. It fails with -1. */
int mrc_get_async_event(struct mrc_context *context, struct mrc_async_event *event);
void mrc_ack_async_event(struct mrc_async_event *event);

#ifdef __cplusplus
}
#endif

#endif
