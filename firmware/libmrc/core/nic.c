/* Starting the NIC, and its events. */
#include "internal.h"

/* Fewer bits than the BTH has, so that a SACK's spdcid and dpdcid hold the whole number. */
#define HIGHEST_QP_NUMBER 0xFFFFu
/* A prime, so that one owner's numbers lie far from the next one's. */
#define GENERATIONS_PER_OWNER 37u

static void start_table(struct nic_table *table, unsigned rows_log, uint32_t highest, uint32_t generation)
{
    table->rows = 1u << rows_log;
    table->highest = highest;
    table->next = (1 + generation * GENERATIONS_PER_OWNER % (highest >> rows_log)) << rows_log;
}

enum nic_match nic_identify(struct nic *nic)
{
    uint32_t words[MRCNIC_IDENTITY_WORDS];

    nic->bus->read(nic->bus, MRCNIC_REG_IDENTITY, words, MRCNIC_IDENTITY_WORDS);
    mrcnic_identity_unpack(&nic->identity, words);
    if (nic->identity.magic != MRCNIC_MAGIC)
        return NIC_ABSENT;
    if (nic->identity.version != MRCNIC_VERSION || nic->identity.layout != MRCNIC_LAYOUT)
        return NIC_OTHER_VERSION;
    return NIC_KNOWN;
}

void nic_start(struct nic *nic, struct nic_ring event_ring, uint32_t generation)
{
    uint32_t events = 0;

    start_table(&nic->qps, nic->identity.qps_log, HIGHEST_QP_NUMBER, generation);
    start_table(&nic->cqs, nic->identity.cqs_log, UINT32_MAX, 0);
    start_table(&nic->regions, nic->identity.regions_log, UINT32_MAX, generation);

    nic->events.ring = event_ring;
    nic_add_cq(nic, &nic->events);
    MRCNIC_SET(&events, MRCNIC_EVENTS_CQ, nic->events.index);
    MRCNIC_SET(&events, MRCNIC_EVENTS_ENABLED, 1);
    nic_write(nic, MRCNIC_REG_EVENTS, events);
    nic->events.armed = true;
    nic_announce(nic, &nic->events);
}

static void dispatch(struct nic *nic, const struct mrcnic_cqe *entry)
{
    if (entry->event == MRCNIC_EVENT_QP_FAILED) {
        struct nic_qp *qp = nic_row_user(&nic->qps, entry->qp);

        if (!qp || !qp->receiving)
            return;
        qp->failed = qp->failure_reported = true;
        nic->on_event(nic, entry->event, qp, entry->immediate);
    } else if (entry->event == MRCNIC_EVENT_CQ_OVERFLOW) {
        struct nic_cq *cq = nic_row_user(&nic->cqs, entry->immediate);

        if (!cq)
            return;
        cq->overflowed = true;
        nic->on_event(nic, entry->event, cq, entry->immediate);
    } else {
        nic->on_event(nic, entry->event, NULL, entry->immediate);
    }
}

void nic_collect_events(struct nic *nic)
{
    struct nic_cq *events = &nic->events;
    struct mrcnic_cqe entry;

    if (nic_cq_is_empty(events))
        return;
    for (; nic_peek(events, events->consumed, &entry); events->consumed++)
        dispatch(nic, &entry);
    nic_announce(nic, events);
}

void nic_remove_cq(struct nic *nic, struct nic_cq *cq)
{
    nic_collect_events(nic);
    nic_free_row(&nic->cqs, cq->index);
}

/* Arming again brings back an interrupt that the acknowledgement took away unseen. */
void nic_serve_interrupt(struct nic *nic)
{
    nic_write(nic, MRCNIC_REG_ACKNOWLEDGE, 0);
    nic_collect_events(nic);
    for (uint32_t row = 0; row < nic->cqs.rows; row++) {
        const struct nic_cq *cq = nic_row_user(&nic->cqs, row);

        if (cq && cq->armed)
            nic_announce(nic, cq);
    }
}
