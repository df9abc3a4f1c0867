/* Completion rings. */
#include "internal.h"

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

void nic_announce(struct nic *nic, const struct nic_cq *cq)
{
    uint32_t doorbell = 0;

    MRCNIC_SET(&doorbell, MRCNIC_CQ_DOORBELL_INDEX, (uint16_t)cq->consumed);
    MRCNIC_SET(&doorbell, MRCNIC_CQ_DOORBELL_ARM, cq->armed);
    nic_write(nic, MRCNIC_REG_CQ_DOORBELL(cq->index), doorbell);
}

uint8_t *nic_entry_at(const struct nic_cq *cq, uint32_t position)
{
    return cq->ring.bytes + position % cq->ring.entries * MRCNIC_CQE_SIZE;
}

/* The phase is read before the rest of an entry, which the NIC may be writing. */
static bool is_written(const struct nic_cq *cq, uint32_t position)
{
    uint8_t byte = __atomic_load_n(nic_entry_at(cq, position) + MRCNIC_CQE_PHASE_LSB / 8, __ATOMIC_ACQUIRE);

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
    mrcnic_load(words, nic_entry_at(cq, position), MRCNIC_CQE_WORDS);
    mrcnic_cqe_unpack(cqe, words);
    return true;
}
