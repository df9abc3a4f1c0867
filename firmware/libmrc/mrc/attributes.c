/* A QP's attributes: their defaults, their limits, and their places in the NIC's context. */
#include "objects.h"

/* They belong to other transports, but programs that began on those still give them. */
#define IGNORED_VERBS                                                                                        \
    (IBV_QP_PORT | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MIN_RNR_TIMER |             \
     IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC)
/* The NIC takes these as the QP enters RTR, */
#define RECEIVE_VERBS                                                                                        \
    (IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RECEIVE_MRC (MRC_QP_MAX_WIMM_DEST | MRC_QP_MPR_DEST | MRC_QP_CAP | MRC_QP_EV_PROFILE_ID)
/* and these as it enters RTS. */
#define SEND_VERBS IBV_QP_SQ_PSN
#define SEND_MRC (MRC_QP_MAX_WIMM | MRC_QP_MPR | MRC_QP_TIMEOUT | MRC_QP_RETRY_CNT | MRC_QP_CC_PROFILE_ID)

#define KNOWN_VERBS (IBV_QP_STATE | IBV_QP_CUR_STATE | IGNORED_VERBS | RECEIVE_VERBS | SEND_VERBS)
#define KNOWN_MRC (MRC_QP_HINT | MRC_QP_VENDOR_CFG | RECEIVE_MRC | SEND_MRC)
#define KNOWN_CAPS                                                                                           \
    (MRC_QP_CAP_TRIM_NACK_DEST_UNSUPPORTED | MRC_QP_CAP_DYNAMIC_MPR | MRC_QP_CAP_SVC_TIME_DEST_UNSUPPORTED)

#define HIGHEST(field) ((1u << field##_BITS) - 1)

struct attributes default_attributes(const struct device *device)
{
    const struct mrcnic_qp_context *context = &device->link.defaults;

    return (struct attributes){
        .verbs.qp_state = IBV_QPS_RESET,
        .verbs.path_mtu = IBV_MTU_256 + context->pmtu_log,
        .verbs.rq_psn = context->receive_psn,
        .verbs.sq_psn = context->send_psn,
        .verbs.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .verbs.port_num = PORT_NUMBER,
        .mrc.mpr = {context->send_mpr, context->receive_mpr},
        .mrc.wimm = {context->immediates, context->immediates},
        .mrc.timeout = context->timeout,
        .mrc.retry = {context->retry_linear, context->retry_exponential},
        .mrc.cap = context->dynamic_mpr ? MRC_QP_CAP_DYNAMIC_MPR : 0,
    };
}

static void copy_verbs(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, int mask)
{
    COPY_IF(IBV_QP_ACCESS_FLAGS, qp_access_flags);
    COPY_IF(IBV_QP_PKEY_INDEX, pkey_index);
    COPY_IF(IBV_QP_AV, ah_attr);
    COPY_IF(IBV_QP_PATH_MTU, path_mtu);
    COPY_IF(IBV_QP_DEST_QPN, dest_qp_num);
    COPY_IF(IBV_QP_RQ_PSN, rq_psn);
    COPY_IF(IBV_QP_SQ_PSN, sq_psn);
    /* As in verbs, a PSN's upper bits are dropped. */
    to->rq_psn &= HIGHEST(MRCNIC_QP_CONTEXT_RECEIVE_PSN);
    to->sq_psn &= HIGHEST(MRCNIC_QP_CONTEXT_SEND_PSN);
}

static void copy_mrc(struct mrc_qp_attr *to, const struct mrc_qp_attr *from, int mask)
{
    COPY_IF(MRC_QP_MAX_WIMM, wimm.max_wimm);
    COPY_IF(MRC_QP_MAX_WIMM_DEST, wimm.max_wimm_dest);
    COPY_IF(MRC_QP_MPR, mpr.mpr);
    COPY_IF(MRC_QP_MPR_DEST, mpr.mpr_dest);
    COPY_IF(MRC_QP_TIMEOUT, timeout);
    COPY_IF(MRC_QP_EV_PROFILE_ID, profile.ev_profile_id);
    COPY_IF(MRC_QP_CC_PROFILE_ID, profile.cc_profile_id);
    COPY_IF(MRC_QP_HINT, qp_hint);
    COPY_IF(MRC_QP_RETRY_CNT, retry);
    COPY_IF(MRC_QP_CAP, cap);
}

static bool within(unsigned value, unsigned lowest, unsigned highest)
{
    return lowest <= value && value <= highest;
}

static bool are_possible(const struct attributes *attributes, const struct mrc_context *context)
{
    const struct ibv_qp_attr *verbs = &attributes->verbs;
    const struct mrc_qp_attr *mrc = &attributes->mrc;
    struct device *device = context->device;
    struct mrc_device_attr limits;
    int supported;

    mrc_query_device(&device->verbs.context, &limits, &supported);
    return within(verbs->path_mtu, IBV_MTU_256, IBV_MTU_256 + device->link.defaults.pmtu_log) &&
           verbs->dest_qp_num <= HIGHEST(MRCNIC_QP_CONTEXT_REMOTE_QPN) && verbs->pkey_index == 0 &&
           verbs->ah_attr.grh.sgid_index < GID_ENTRIES && within(mrc->mpr.mpr, 1, limits.mpr_attr.max_mpr) &&
           within(mrc->mpr.mpr_dest, 1, limits.mpr_attr.max_mpr) &&
           mrc->wimm.max_wimm <= limits.wimm_attr.max_wimm &&
           mrc->wimm.max_wimm_dest <= limits.wimm_attr.max_wimm_dest &&
           mrc->timeout <= MRCNIC_MAX_TIMEOUT_EXPONENT &&
           mrc->retry.linear_cnt <= HIGHEST(MRCNIC_QP_CONTEXT_RETRY_LINEAR) &&
           mrc->retry.exp_cnt <= MRCNIC_RETRY_FOR_EVER && !(mrc->cap & ~KNOWN_CAPS) &&
           (!mrc->qp_hint || mrc->qp_hint->context == context);
}

int change_attributes(struct attributes *attributes, const struct mrc_context *context,
                      const struct ibv_qp_attr *verbs, int verbs_mask, const struct mrc_qp_attr *mrc,
                      int mrc_mask)
{
    enum ibv_qp_state state = attributes->verbs.qp_state;

    if (verbs_mask & ~KNOWN_VERBS || mrc_mask & ~KNOWN_MRC ||
        (mrc_mask & MRC_QP_VENDOR_CFG && !is_blank(mrc->vendor_cfg)))
        return EOPNOTSUPP;
    if (state >= IBV_QPS_RTR && (verbs_mask & RECEIVE_VERBS || mrc_mask & RECEIVE_MRC))
        return EINVAL;
    if (state >= IBV_QPS_RTS && (verbs_mask & SEND_VERBS || mrc_mask & SEND_MRC))
        return EINVAL;
    copy_verbs(&attributes->verbs, verbs, verbs_mask);
    copy_mrc(&attributes->mrc, mrc, mrc_mask);
    attributes->verbs_given |= verbs_mask;
    return are_possible(attributes, context) ? 0 : EINVAL;
}

void apply_attributes(struct nic_qp *qp, const struct attributes *attributes, const struct device *device)
{
    const struct mrcnic_qp_context *defaults = &device->link.defaults;
    const struct ibv_qp_attr *verbs = &attributes->verbs;
    const struct mrc_qp_attr *mrc = &attributes->mrc;
    struct mrcnic_qp_context *context = &qp->context;

    context->pmtu_log = verbs->path_mtu - IBV_MTU_256;
    context->remote_qpn = verbs->dest_qp_num;
    context->receive_psn = verbs->rq_psn;
    context->send_psn = verbs->sq_psn;
    context->send_mpr = mrc->mpr.mpr;
    context->receive_mpr = mrc->mpr.mpr_dest;
    context->immediates = mrc->wimm.max_wimm_dest;
    qp->max_immediates = mrc->wimm.max_wimm;
    context->timeout = mrc->timeout;
    context->retry_linear = mrc->retry.linear_cnt;
    context->retry_exponential = mrc->retry.exp_cnt;
    context->trimmable = defaults->trimmable && !(mrc->cap & MRC_QP_CAP_TRIM_NACK_DEST_UNSUPPORTED);
    context->dynamic_mpr = (mrc->cap & MRC_QP_CAP_DYNAMIC_MPR) != 0;
}
