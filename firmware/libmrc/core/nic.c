/* Registers, the rows of tables, regions and events. */
#include "internal.h"

/* Fewer bits than the BTH has, so that a SACK's spdcid and dpdcid hold the whole number. */
#define HIGHEST_QP_NUMBER 0xFFFFu
/* A prime, so that one owner's numbers lie far from the next one's. */
#define GENERATIONS_PER_OWNER 37u

void nic_write(struct nic *nic, uint32_t offset, uint32_t word)
{
    nic->bus->write(nic->bus, offset, &word, 1);
}

void nic_command(struct nic *nic, enum mrcnic_op op, uint32_t index)
{
    uint32_t word = 0;

    MRCNIC_SET(&word, MRCNIC_COMMAND_OP, op);
    MRCNIC_SET(&word, MRCNIC_COMMAND_INDEX, index);
    nic_write(nic, MRCNIC_REG_COMMAND, word);
}

uint32_t nic_ports_up(struct nic *nic)
{
    uint32_t words[MRCNIC_LINKS_WORDS];

    nic->bus->read(nic->bus, MRCNIC_REG_LINKS, words, MRCNIC_LINKS_WORDS);
    return (uint32_t)MRCNIC_GET(words, MRCNIC_LINKS_UP);
}

void nic_flush(struct nic *nic)
{
    nic_ports_up(nic);
}

static void start_table(struct nic_table *table, unsigned rows_log, uint32_t highest, uint32_t generation)
{
    table->rows = 1u << rows_log;
    table->highest = highest;
    table->next = (1 + generation * GENERATIONS_PER_OWNER % (highest >> rows_log)) << rows_log;
}

uint32_t nic_take_row(struct nic_table *table, void *user)
{
    for (uint32_t tries = table->rows; tries; tries--) {
        uint32_t number = table->next, row = number % table->rows;

        table->next = number == table->highest ? table->rows : number + 1;
        if (row < NIC_MAX_ROWS && !table->users[row]) {
            table->users[row] = user;
            return number;
        }
    }
    return 0;
}

void nic_free_row(struct nic_table *table, uint32_t number)
{
    table->users[number % table->rows] = NULL;
}

void *nic_row_user(const struct nic_table *table, uint32_t row)
{
    return row < NIC_MAX_ROWS ? table->users[row] : NULL;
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

static void load_region(struct nic *nic, const struct mrcnic_region *region, bool enabled)
{
    uint32_t words[MRCNIC_REGION_WORDS];

    mrcnic_region_pack(words, region);
    MRCNIC_SET(words, MRCNIC_REGION_ENABLED, enabled);
    nic->bus->write(nic->bus, MRCNIC_REG_REGION, words, MRCNIC_REGION_WORDS);
    nic_command(nic, MRCNIC_OP_SET_REGION, region->key % nic->regions.rows);
    nic_flush(nic);
}

bool nic_add_region(struct nic *nic, struct mrcnic_region *region)
{
    region->key = nic_take_row(&nic->regions, region);
    if (region->key)
        load_region(nic, region, true);
    return region->key != 0;
}

void nic_remove_region(struct nic *nic, const struct mrcnic_region *region)
{
    load_region(nic, region, false);
    nic_free_row(&nic->regions, region->key);
}
