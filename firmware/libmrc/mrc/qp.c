/* Queue pairs and their states. */
#include <stdlib.h>

#include "objects.h"

#define KNOWN_OPERATIONS (IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM)
#define NEEDED_FOR_RTR (IBV_QP_AV | IBV_QP_DEST_QPN)
#define ECN_BITS 2

static int check_request(const struct mrc_context *context, const struct mrc_qp_init_attr *init)
{
    if (!init || !init->pd || !init->send_cq || !init->recv_cq || init->send_cq->evs || init->recv_cq->evs)
        return EINVAL;
    if (device_of(init->pd->context) != context->device || init->send_cq->context != context ||
        init->recv_cq->context != context)
        return EINVAL;
    if (init->send_ops_flags & ~(uint64_t)KNOWN_OPERATIONS || init->protocol_version > MRC_PROTOCOL_VERSION_1)
        return EOPNOTSUPP;
    if (init->cap.max_send_wr > MAX_WORK_REQUESTS || init->cap.max_recv_wr > MAX_WORK_REQUESTS ||
        init->cap.max_send_sge > 1 || init->cap.max_recv_sge > 1 || init->cap.max_inline_data)
        return EINVAL;
    return 0;
}

/* Counts the QP, by 1 or -1, among the users of what it was made with. */
static void count_as_user(const struct mrc_qp *qp, int step)
{
    qp->context->users += step;
    qp->init.send_cq->users += step;
    qp->init.recv_cq->users += step;
    CONTAINER_OF(qp->init.pd, struct domain, verbs)->users += step;
}

static void set_attributes(struct mrc_qp *qp, struct attributes attributes)
{
    if (qp->attributes.mrc.qp_hint)
        qp->attributes.mrc.qp_hint->users--;
    if (attributes.mrc.qp_hint)
        attributes.mrc.qp_hint->users++;
    qp->attributes = attributes;
}

static void free_qp(struct mrc_qp *qp)
{
    device_free_ring(qp->context->device, &qp->base.nic.send_ring);
    free(qp->base.nic.receive_ids);
    free(qp);
}

struct mrc_qp *mrc_create_qp(struct mrc_context *context, struct mrc_qp_init_attr *init)
{
    struct device *device = context->device;
    LOCK(device);
    int error = check_request(context, init);
    struct mrc_qp *qp = error ? null_result(error) : calloc(1, sizeof *qp);

    if (!qp)
        return NULL;

    struct nic_qp *rings = &qp->base.nic;
    uint32_t send_entries = ring_entries(init->cap.max_send_wr + 1);

    qp->context = context;
    rings->send_cq = &init->send_cq->base.nic;
    rings->receive_cq = &init->recv_cq->base.nic;
    rings->receive_entries = ring_entries(init->cap.max_recv_wr + 1);
    rings->receive_ids = calloc(rings->receive_entries, sizeof *rings->receive_ids);
    error = device_make_ring(device, &rings->send_ring, send_entries, MRCNIC_SEND_WQE_SIZE, false);
    if (error || !rings->receive_ids || !nic_add_qp(&device->nic, rings, &device->link.defaults)) {
        free_qp(qp);
        return null_result(error ? error : ENOMEM);
    }
    init->cap.max_send_wr = send_entries - 1;
    init->cap.max_recv_wr = rings->receive_entries - 1;
    init->cap.max_send_sge = init->cap.max_recv_sge = 1;
    qp->init = *init;
    qp->attributes = default_attributes(device);
    count_as_user(qp, 1);
    return qp;
}

int mrc_destroy_qp(struct mrc_qp *qp)
{
    struct device *device = qp->context->device;
    LOCK(device);

    qp->base.stopped = true;
    nic_remove_qp(&device->nic, &qp->base.nic);
    device_forget(device, &qp->base.subject);
    set_attributes(qp, default_attributes(device));
    count_as_user(qp, -1);
    free_qp(qp);
    return 0;
}

int mrc_get_qpn(struct mrc_qp *qp, uint32_t *number)
{
    if (!qp || !number)
        return minus_one_result(EINVAL);
    *number = qp->base.nic.number;
    return 0;
}

static bool may_pass(enum ibv_qp_state from, enum ibv_qp_state to)
{
    switch (to) {
    case IBV_QPS_RESET:
    case IBV_QPS_ERR:
        return true;
    case IBV_QPS_INIT:
        return from == IBV_QPS_RESET || from == IBV_QPS_INIT;
    case IBV_QPS_RTR:
        return from == IBV_QPS_INIT;
    case IBV_QPS_RTS:
        return from == IBV_QPS_RTR || from == IBV_QPS_RTS;
    default:
        return false;
    }
}

static int start_receiving(struct mrc_qp *qp, const struct attributes *attributes)
{
    const struct ibv_qp_attr *verbs = &attributes->verbs;
    struct device *device = qp->context->device;
    struct nic_qp *rings = &qp->base.nic;

    if ((attributes->verbs_given & NEEDED_FOR_RTR) != NEEDED_FOR_RTR)
        return EINVAL;

    struct peer peer = {.seed = rings->number + verbs->dest_qp_num,
                        .dscp = verbs->ah_attr.grh.traffic_class >> ECN_BITS};

    memcpy(peer.gid, verbs->ah_attr.grh.dgid.raw, GID_SIZE);

    int error =
        link_route(&device->link, rings->index, attributes->mrc.profile.ev_profile_id, peer, &rings->context);

    if (error)
        return error;
    rings->context.pd = verbs->qp_access_flags & IBV_ACCESS_REMOTE_WRITE ? qp->init.pd->handle : DOMAINS;
    apply_attributes(rings, attributes, device);
    nic_start_receiving(&device->nic, rings);
    return 0;
}

static int start_sending(struct mrc_qp *qp, const struct attributes *attributes)
{
    struct device *device = qp->context->device;
    struct nic_qp *rings = &qp->base.nic;
    int error =
        link_congest(&device->link, rings->index, attributes->mrc.profile.cc_profile_id, &rings->context);

    if (error)
        return error;
    rings->context.pd = qp->init.pd->handle;
    apply_attributes(rings, attributes, device);
    nic_start_sending(&device->nic, rings);
    return 0;
}

static int enter(struct mrc_qp *qp, enum ibv_qp_state state, struct attributes *attributes)
{
    struct device *device = qp->context->device;
    struct nic_qp *rings = &qp->base.nic;

    attributes->verbs.qp_state = state;
    switch (state) {
    case IBV_QPS_RTR:
        return start_receiving(qp, attributes);
    case IBV_QPS_RTS:
        return start_sending(qp, attributes);
    case IBV_QPS_ERR:
        qp->base.stopped = true;
        nic_fail_qp(&device->nic, rings);
        return 0;
    case IBV_QPS_RESET:
        qp->base.stopped = true;
        nic_reset_qp(&device->nic, rings);
        qp->base.stopped = false;
        rings->context = device->link.defaults;
        *attributes = default_attributes(device);
        return 0;
    default:
        return 0;
    }
}

int mrc_modify_qp(struct mrc_qp *qp, struct ibv_qp_attr *verbs, int verbs_mask, struct mrc_qp_attr *mrc,
                  int mrc_mask)
{
    struct device *device = qp->context->device;
    LOCK(device);

    if ((verbs_mask && !verbs) || (mrc_mask && !mrc))
        return errno_result(EINVAL);
    if (device->link.ended)
        return errno_result(ENODEV);
    nic_collect_events(&device->nic);

    enum ibv_qp_state from = state_of(qp), to = verbs_mask & IBV_QP_STATE ? verbs->qp_state : from;
    struct attributes attributes = qp->attributes;

    if ((verbs_mask & IBV_QP_STATE && !may_pass(from, to)) ||
        (verbs_mask & IBV_QP_CUR_STATE && verbs->cur_qp_state != from))
        return errno_result(EINVAL);

    int error = change_attributes(&attributes, qp->context, verbs, verbs_mask, mrc, mrc_mask);

    if (!error && to != from)
        error = enter(qp, to, &attributes);
    if (!error)
        set_attributes(qp, attributes);
    return errno_result(error);
}

/* As verbs allows, it gives every attribute, whatever the masks ask for. */
int mrc_query_qp(struct mrc_qp *qp, struct ibv_qp_attr *verbs, int verbs_mask, struct mrc_qp_attr *mrc,
                 int mrc_mask, struct mrc_qp_init_attr *init)
{
    struct device *device = qp->context->device;
    LOCK(device);

    if ((verbs_mask && !verbs) || (mrc_mask && !mrc))
        return errno_result(EINVAL);
    nic_collect_events(&device->nic);
    if (verbs) {
        *verbs = qp->attributes.verbs;
        verbs->qp_state = verbs->cur_qp_state = state_of(qp);
        verbs->cap = qp->init.cap;
    }
    if (mrc)
        *mrc = qp->attributes.mrc;
    if (init)
        *init = qp->init;
    return errno_result(device->link.ended ? ENODEV : 0);
}
