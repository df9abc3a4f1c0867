/* QPs and their rings. */
#include "internal.h"

/* Questions in a row with the same answer, after which a wait for the NIC is given up. */
#define PATIENCE 10000u

static uint16_t pending(struct nic_work work)
{
    return (uint16_t)(work.next - work.oldest);
}

static uint8_t *wqe_at(const struct nic_qp *qp, uint16_t index)
{
    return qp->send_ring.bytes + index % qp->send_ring.entries * MRCNIC_SEND_WQE_SIZE;
}

/* The peer has acknowledged the writes before `end`, which may be old news. */
static void note_acknowledged(struct nic_qp *qp, uint16_t end)
{
    uint32_t words[MRCNIC_SEND_WQE_WORDS];

    if ((uint16_t)(end - qp->unacknowledged) > (uint16_t)(qp->sends.next - qp->unacknowledged))
        return;
    for (; qp->unacknowledged != end; qp->unacknowledged++) {
        mrcnic_load(words, wqe_at(qp, qp->unacknowledged), MRCNIC_SEND_WQE_WORDS);
        qp->immediates -= MRCNIC_GET(words, MRCNIC_SEND_WQE_OPCODE) == MRCNIC_WORK_OPCODE_WRITE_IMMEDIATE;
    }
}

static void query(struct nic *nic, const struct nic_qp *qp, struct mrcnic_report *report)
{
    uint32_t words[MRCNIC_REPORT_WORDS];

    nic_command(nic, MRCNIC_OP_QUERY_QP, qp->index);
    nic->bus->read(nic->bus, MRCNIC_REG_REPORT, words, MRCNIC_REPORT_WORDS);
    mrcnic_report_unpack(report, words);
}

static void load(struct nic *nic, struct nic_qp *qp, bool enabled, bool receive_side, bool send_side)
{
    struct mrcnic_qp_context *context = &qp->context;
    uint32_t words[MRCNIC_QP_CONTEXT_WORDS];

    context->enabled = enabled;
    context->receive_side = receive_side;
    context->send_side = send_side;
    context->epoch = nic->epochs[qp->index] % (1u << MRCNIC_QP_CONTEXT_EPOCH_BITS);
    context->local_qpn = qp->number;
    context->sq_address = qp->send_ring.bus_address;
    context->sq_log = nic_log2(qp->send_ring.entries);
    context->send_cq = (uint16_t)qp->send_cq->index;
    context->receive_cq = (uint16_t)qp->receive_cq->index;
    context->receives_posted = qp->receives.next;
    mrcnic_qp_context_pack(words, context);
    nic->bus->write(nic->bus, MRCNIC_REG_QP_CONTEXT, words, MRCNIC_QP_CONTEXT_WORDS);
    nic_command(nic, MRCNIC_OP_SET_QP, qp->index);
    nic_flush(nic);
}

static void start_afresh(struct nic_qp *qp)
{
    qp->sends.oldest = qp->sends.next = qp->unacknowledged = qp->context.send_msn;
    qp->receives.oldest = qp->receives.next = qp->context.receive_rqmsn;
    qp->immediates = 0;
    qp->receiving = qp->sending = qp->failed = qp->failure_reported = false;
}

bool nic_add_qp(struct nic *nic, struct nic_qp *qp, const struct mrcnic_qp_context *context)
{
    uint32_t words[MRCNIC_QP_CONTEXT_WORDS];

    qp->number = nic_take_row(&nic->qps, qp);
    if (!qp->number)
        return false;
    qp->index = qp->number % nic->qps.rows;
    mrcnic_qp_context_pack(words, context); /* An assignment might call memcpy. */
    mrcnic_qp_context_unpack(&qp->context, words);
    qp->max_immediates = context->immediates;
    start_afresh(qp);
    return true;
}

void nic_set_ev(struct nic *nic, const struct nic_qp *qp, const uint32_t ev[MRCNIC_EV_WORDS])
{
    nic->bus->write(nic->bus, MRCNIC_REG_EV, ev, MRCNIC_EV_WORDS);
    nic_command(nic, MRCNIC_OP_SET_EV, qp->index);
}

void nic_start_receiving(struct nic *nic, struct nic_qp *qp)
{
    load(nic, qp, true, true, false);
    qp->receiving = true;
}

void nic_start_sending(struct nic *nic, struct nic_qp *qp)
{
    struct mrcnic_report report;

    load(nic, qp, true, false, true);
    qp->sending = true;
    /* A responder that failed before this had no requester to tell. */
    query(nic, qp, &report);
    if (report.receive_state == MRCNIC_QP_STATE_ERROR)
        nic_command(nic, MRCNIC_OP_FAIL_QP, qp->index);
}

/* Both sides are started first, so that it is always the NIC that flushes the rings. */
void nic_fail_qp(struct nic *nic, struct nic_qp *qp)
{
    if (!qp->sending)
        load(nic, qp, true, !qp->receiving, true);
    qp->receiving = qp->sending = qp->failed = true;
    nic_command(nic, MRCNIC_OP_FAIL_QP, qp->index);
}

static void store_wqe(struct nic_qp *qp, const uint32_t words[MRCNIC_SEND_WQE_WORDS])
{
    mrcnic_store(wqe_at(qp, qp->sends.next++), words, MRCNIC_SEND_WQE_WORDS);
}

/* How much the NIC has yet to do for a QP that has failed. */
static unsigned unfinished(struct nic *nic, struct nic_qp *qp)
{
    struct mrcnic_report report;

    query(nic, qp, &report);
    nic_collect_events(nic);
    nic_discard_completions(nic, qp->send_cq, qp);
    nic_discard_completions(nic, qp->receive_cq, qp);
    return report.fetching + report.listed + !qp->failure_reported +
           (qp->send_cq->overflowed ? 0u : pending(qp->sends)) +
           (qp->receive_cq->overflowed ? 0u : pending(qp->receives));
}

static void drain(struct nic *nic, struct nic_qp *qp)
{
    uint32_t marker[MRCNIC_SEND_WQE_WORDS];
    unsigned before = 0, now;

    nic_fail_qp(nic, qp);
    /* An unsignaled write that succeeded leaves no trace, so one more marks the end of the ring. */
    mrcnic_clear(marker, MRCNIC_SEND_WQE_WORDS);
    MRCNIC_SET(marker, MRCNIC_SEND_WQE_OPCODE, MRCNIC_WORK_OPCODE_WRITE);
    store_wqe(qp, marker);
    nic_ring_sends(nic, qp);
    for (unsigned patience = PATIENCE; patience && (now = unfinished(nic, qp)); before = now)
        patience = now == before ? patience - 1 : PATIENCE;
}

void nic_reset_qp(struct nic *nic, struct nic_qp *qp)
{
    if (qp->receiving) {
        drain(nic, qp);
        load(nic, qp, false, true, true);
        nic->epochs[qp->index]++;
    }
    start_afresh(qp);
}

void nic_remove_qp(struct nic *nic, struct nic_qp *qp)
{
    nic_reset_qp(nic, qp);
    nic_free_row(&nic->qps, qp->number);
}

/* It asks the NIC, because the program need not have asked for completions, or have polled them. */
static void await_room_for_immediate(struct nic *nic, struct nic_qp *qp)
{
    struct mrcnic_report report;

    if (qp->immediates >= qp->max_immediates)
        nic_ring_sends(nic, qp);
    while (qp->immediates >= qp->max_immediates) {
        query(nic, qp, &report);
        if (report.send_state != MRCNIC_QP_STATE_READY)
            return;
        note_acknowledged(qp, report.acked_msn);
    }
}

bool nic_post_send(struct nic *nic, struct nic_qp *qp, const struct mrcnic_send_wqe *wqe)
{
    uint32_t words[MRCNIC_SEND_WQE_WORDS];

    if (pending(qp->sends) >= qp->send_ring.entries - 1)
        return false;
    if (wqe->opcode == MRCNIC_WORK_OPCODE_WRITE_IMMEDIATE) {
        if (!qp->max_immediates)
            return false;
        await_room_for_immediate(nic, qp);
        qp->immediates++;
    }
    mrcnic_send_wqe_pack(words, wqe);
    store_wqe(qp, words);
    return true;
}

bool nic_post_receive(struct nic_qp *qp, uint64_t wr_id)
{
    if (pending(qp->receives) >= qp->receive_entries - 1)
        return false;
    qp->receive_ids[qp->receives.next++ % qp->receive_entries] = wr_id;
    return true;
}

void nic_ring_sends(struct nic *nic, const struct nic_qp *qp)
{
    uint32_t doorbell = 0;

    MRCNIC_SET(&doorbell, MRCNIC_SEND_DOORBELL_INDEX, qp->sends.next);
    nic_write(nic, MRCNIC_REG_SEND_DOORBELL(qp->index), doorbell);
}

/* Receives that are posted before the QP starts are counted in its context. */
void nic_ring_receives(struct nic *nic, const struct nic_qp *qp)
{
    uint32_t doorbell = 0;

    MRCNIC_SET(&doorbell, MRCNIC_RECEIVE_DOORBELL_INDEX, qp->receives.next);
    if (qp->receiving)
        nic_write(nic, MRCNIC_REG_RECEIVE_DOORBELL(qp->index), doorbell);
}

uint64_t nic_retire(struct nic_qp *qp, const struct mrcnic_cqe *cqe)
{
    uint32_t words[MRCNIC_SEND_WQE_WORDS];
    uint16_t end = (uint16_t)(cqe->index + 1);

    qp->failed |= cqe->status != MRCNIC_STATUS_OK;
    if (cqe->receive) {
        qp->receives.oldest = end;
        return qp->receive_ids[cqe->index % qp->receive_entries];
    }
    note_acknowledged(qp, end);
    qp->sends.oldest = end;
    mrcnic_load(words, wqe_at(qp, cqe->index), MRCNIC_SEND_WQE_WORDS);
    return MRCNIC_GET(words, MRCNIC_SEND_WQE_WR_ID);
}
