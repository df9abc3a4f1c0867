/* Posting work, and taking its completions. */
#include "internal.h"

/* Written over the QP of an entry that is to be passed over. No NIC has that many. */
#define NO_QP ((1u << MRCNIC_CQE_QP_BITS) - 1)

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

void nic_query(struct nic *nic, const struct nic_qp *qp, struct mrcnic_report *report)
{
    uint32_t words[MRCNIC_REPORT_WORDS];

    nic_command(nic, MRCNIC_OP_QUERY_QP, qp->index);
    nic->bus->read(nic->bus, MRCNIC_REG_REPORT, words, MRCNIC_REPORT_WORDS);
    mrcnic_report_unpack(report, words);
}

void nic_store_wqe(struct nic_qp *qp, const uint32_t words[MRCNIC_SEND_WQE_WORDS])
{
    mrcnic_store(wqe_at(qp, qp->sends.next++), words, MRCNIC_SEND_WQE_WORDS);
}

/* It asks the NIC, because the program need not have asked for completions, or have polled them. */
static void await_room_for_immediate(struct nic *nic, struct nic_qp *qp)
{
    struct mrcnic_report report;

    if (qp->immediates >= qp->max_immediates)
        nic_ring_sends(nic, qp);
    while (qp->immediates >= qp->max_immediates) {
        nic_query(nic, qp, &report);
        if (report.send_state != MRCNIC_QP_STATE_READY)
            return;
        note_acknowledged(qp, report.acked_msn);
    }
}

bool nic_post_send(struct nic *nic, struct nic_qp *qp, const struct mrcnic_send_wqe *wqe)
{
    uint32_t words[MRCNIC_SEND_WQE_WORDS];

    if (nic_pending(qp->sends) >= qp->send_ring.entries - 1)
        return false;
    if (wqe->opcode == MRCNIC_WORK_OPCODE_WRITE_IMMEDIATE) {
        if (!qp->max_immediates)
            return false;
        await_room_for_immediate(nic, qp);
        qp->immediates++;
    }
    mrcnic_send_wqe_pack(words, wqe);
    nic_store_wqe(qp, words);
    return true;
}

bool nic_post_receive(struct nic_qp *qp, uint64_t wr_id)
{
    if (nic_pending(qp->receives) >= qp->receive_entries - 1)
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

/* Forgets the work up to and including the entry's, and returns the wr_id of that. */
static uint64_t retire(struct nic_qp *qp, const struct mrcnic_cqe *cqe)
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

bool nic_take_completion(struct nic *nic, struct nic_cq *cq, struct nic_completion *completion)
{
    struct mrcnic_cqe cqe;
    struct nic_qp *qp = NULL;

    for (; !qp; cq->consumed++) {
        if (!nic_peek(cq, cq->consumed, &cqe))
            return false;
        qp = nic_row_user(&nic->qps, cqe.qp);
    }
    completion->qp = qp;
    completion->wr_id = retire(qp, &cqe);
    completion->status = cqe.status;
    completion->receive = cqe.receive;
    completion->length = cqe.length;
    completion->immediate = cqe.immediate;
    return true;
}

void nic_discard_completions(struct nic *nic, struct nic_cq *cq, struct nic_qp *qp)
{
    uint32_t words[MRCNIC_CQE_WORDS], consumed = cq->consumed;
    struct mrcnic_cqe cqe;

    for (uint32_t position = consumed; nic_peek(cq, position, &cqe); position++) {
        if (cqe.qp == qp->index) {
            retire(qp, &cqe);
            cqe.qp = NO_QP;
            mrcnic_cqe_pack(words, &cqe);
            mrcnic_store(nic_entry_at(cq, position), words, MRCNIC_CQE_WORDS);
        }
        if (cqe.qp == NO_QP && position == cq->consumed)
            cq->consumed++;
    }
    if (cq->consumed != consumed)
        nic_announce(nic, cq);
}
