/* Posting work. A list of requests takes one doorbell, and stops at the first that is refused. */
#include "objects.h"

/* A fence waits only for Reads, of which there are none; and every completion counts as solicited. */
#define KNOWN_FLAGS (IBV_SEND_SIGNALED | IBV_SEND_FENCE | IBV_SEND_SOLICITED)

static int check_state(const struct mrc_qp *qp, enum ibv_qp_state earliest)
{
    if (qp->context->device->link.ended)
        return ENODEV;
    return state_of(qp) < earliest ? EINVAL : 0;
}

static int post_write(struct mrc_qp *qp, const struct ibv_send_wr *request)
{
    struct mrcnic_send_wqe wqe = MRCNIC_SEND_WQE_DEFAULTS;
    bool immediate = request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;

    if (!immediate && request->opcode != IBV_WR_RDMA_WRITE)
        return EOPNOTSUPP;
    if (request->num_sge < 0 || request->num_sge > 1 || (immediate && !qp->base.nic.max_immediates))
        return EINVAL;
    if (request->num_sge) {
        wqe.local_address = request->sg_list->addr;
        wqe.local_key = request->sg_list->lkey;
        wqe.length = request->sg_list->length;
    }
    if (request->send_flags & ~(KNOWN_FLAGS | (wqe.length ? 0 : IBV_SEND_INLINE)))
        return EINVAL;
    wqe.opcode = immediate ? MRCNIC_WORK_OPCODE_WRITE_IMMEDIATE : MRCNIC_WORK_OPCODE_WRITE;
    wqe.immediate = immediate ? be32toh(request->imm_data) : 0;
    wqe.signaled = qp->init.sq_sig_all || request->send_flags & IBV_SEND_SIGNALED;
    wqe.remote_address = request->wr.rdma.remote_addr;
    wqe.remote_key = request->wr.rdma.rkey;
    wqe.wr_id = request->wr_id;
    return nic_post_send(&qp->context->device->nic, &qp->base.nic, &wqe) ? 0 : ENOMEM;
}

int mrc_post_send(struct mrc_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused)
{
    struct device *device = qp->context->device;
    LOCK(device);
    struct ibv_send_wr *request = first;
    int error = check_state(qp, IBV_QPS_RTS);

    if (!error && !qp->base.nic.sending) /* It failed in RTR, and has yet to flush sends. */
        nic_fail_qp(&device->nic, &qp->base.nic);
    while (!error && request && !(error = post_write(qp, request)))
        request = request->next;
    if (request != first)
        nic_ring_sends(&device->nic, &qp->base.nic);
    if (error && refused)
        *refused = request;
    return errno_result(error);
}

/* A receive takes nothing but an immediate, so its buffer, if it has one, is never touched. */
static int post_receive(struct mrc_qp *qp, const struct ibv_recv_wr *request)
{
    if (request->num_sge < 0 || request->num_sge > 1)
        return EINVAL;
    return nic_post_receive(&qp->base.nic, request->wr_id) ? 0 : ENOMEM;
}

int mrc_post_recv(struct mrc_qp *qp, struct ibv_recv_wr *first, struct ibv_recv_wr **refused)
{
    struct device *device = qp->context->device;
    LOCK(device);
    struct ibv_recv_wr *request = first;
    int error = check_state(qp, IBV_QPS_INIT);

    while (!error && request && !(error = post_receive(qp, request)))
        request = request->next;
    if (request != first)
        nic_ring_receives(&device->nic, &qp->base.nic);
    if (error && refused)
        *refused = request;
    return minus_one_result(error);
}
