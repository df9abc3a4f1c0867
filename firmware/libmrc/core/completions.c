/* Completion rings. */
#include "internal.h"

/* Written over the QP of an entry that is to be passed over. No NIC has that many. */
#define NO_QP ((1u << MRCNIC_CQE_QP_BITS) - 1)

bool nic_add_cq(struct nic *nic, struct nic_cq *cq)
{
    struct mrcnic_cq_context context = MRCNIC_CQ_CONTEXT_DEFAULTS;
    uint32_t words[MRCNIC_CQ_CONTEXT_WORDS], number = nic_take_row(&nic->cqs, cq);

    if (!number)
        return false;
    cq->index = number % nic->cqs.rows;
    context.address = cq->ring.bus_address;
    context.size_log = nic_log2(cq->ring.entries);
    mrcnic_cq_context_pack(words, &context);
    nic->bus->write(nic->bus, MRCNIC_REG_CQ_CONTEXT, words, MRCNIC_CQ_CONTEXT_WORDS);
    nic_command(nic, MRCNIC_OP_SET_CQ, cq->index);
    return true;
}

void nic_remove_cq(struct nic *nic, struct nic_cq *cq)
{
    nic_collect_events(nic);
    nic_free_row(&nic->cqs, cq->index);
}

void nic_announce(struct nic *nic, const struct nic_cq *cq)
{
    uint32_t doorbell = 0;

    MRCNIC_SET(&doorbell, MRCNIC_CQ_DOORBELL_INDEX, (uint16_t)cq->consumed);
    MRCNIC_SET(&doorbell, MRCNIC_CQ_DOORBELL_ARM, cq->armed);
    nic_write(nic, MRCNIC_REG_CQ_DOORBELL(cq->index), doorbell);
}

static uint8_t *entry_at(const struct nic_cq *cq, uint32_t position)
{
    return cq->ring.bytes + position % cq->ring.entries * MRCNIC_CQE_SIZE;
}

/* The phase is read before the rest of an entry, which the NIC may be writing. */
static bool is_written(const struct nic_cq *cq, uint32_t position)
{
    uint8_t byte = __atomic_load_n(entry_at(cq, position) + MRCNIC_CQE_PHASE_LSB / 8, __ATOMIC_ACQUIRE);

    return (byte >> MRCNIC_CQE_PHASE_LSB % 8 & 1u) != position / cq->ring.entries % 2;
}

bool nic_cq_is_empty(const struct nic_cq *cq)
{
    return !is_written(cq, cq->consumed);
}

bool nic_peek(const struct nic_cq *cq, uint32_t position, struct mrcnic_cqe *cqe)
{
    uint32_t words[MRCNIC_CQE_WORDS];

    if (!is_written(cq, position))
        return false;
    mrcnic_load(words, entry_at(cq, position), MRCNIC_CQE_WORDS);
    mrcnic_cqe_unpack(cqe, words);
    return true;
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
    completion->wr_id = nic_retire(qp, &cqe);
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
            nic_retire(qp, &cqe);
            cqe.qp = NO_QP;
            mrcnic_cqe_pack(words, &cqe);
            mrcnic_store(entry_at(cq, position), words, MRCNIC_CQE_WORDS);
        }
        if (cqe.qp == NO_QP && position == cq->consumed)
            cq->consumed++;
    }
    if (cq->consumed != consumed)
        nic_announce(nic, cq);
}
