/* Provisioning a NIC from reset, and connecting its QPs. */
#include "setup.h"

#include "internal.h"

#define MIN_PMTU 256u
#define MPR_UNIT 128u
#define IPV4_OCTETS 4

static void write_all(struct nic *nic, struct nic_writes writes)
{
    for (unsigned i = 0; i < writes.count; i++)
        nic_write(nic, writes.each[i].offset, writes.each[i].word);
}

static void set_every_row(struct nic *nic, enum mrcnic_op op, unsigned rows_log)
{
    for (uint32_t row = 0; row < 1u << rows_log; row++)
        nic_command(nic, op, row);
}

/* They hold anything at power-up. Neither record is `enabled` by default. */
static void empty_tables(struct nic *nic, uint32_t controller_slots)
{
    static const struct mrcnic_region region = MRCNIC_REGION_DEFAULTS;
    static const struct mrcnic_qp_context context = MRCNIC_QP_CONTEXT_DEFAULTS;
    uint32_t words[MRCNIC_QP_CONTEXT_WORDS];

    mrcnic_region_pack(words, &region);
    nic->bus->write(nic->bus, MRCNIC_REG_REGION, words, MRCNIC_REGION_WORDS);
    set_every_row(nic, MRCNIC_OP_SET_REGION, nic->identity.regions_log);
    for (uint32_t index = 0; controller_slots >> index / MRCNIC_CC_PROFILES; index++)
        if (controller_slots >> index / MRCNIC_CC_PROFILES & 1u)
            nic_command(nic, MRCNIC_OP_SET_CC_PROFILE, index);
    mrcnic_qp_context_pack(words, &context);
    nic->bus->write(nic->bus, MRCNIC_REG_QP_CONTEXT, words, MRCNIC_QP_CONTEXT_WORDS);
    set_every_row(nic, MRCNIC_OP_SET_QP, nic->identity.qps_log);
}

enum nic_setup nic_set_up(struct nic *nic, const struct nic_defaults *defaults,
                          const struct mrcnic_address *address)
{
    uint32_t identity[MRCNIC_IDENTITY_WORDS], control;

    mrcnic_identity_pack(identity, &nic->identity);
    for (unsigned word = 0; word < MRCNIC_IDENTITY_WORDS; word++)
        if (identity[word] != defaults->identity[word])
            return NIC_OTHER_SIZES;
    for (unsigned i = 0; i < defaults->blocks.count; i++) {
        uint32_t id;

        nic->bus->read(nic->bus, defaults->blocks.each[i].offset, &id, 1);
        if (id != defaults->blocks.each[i].word)
            return NIC_OTHER_SIZES;
    }
    nic->bus->read(nic->bus, MRCNIC_REG_CONTROL, &control, 1);
    if (MRCNIC_GET(&control, MRCNIC_CONTROL_ENABLED))
        return NIC_IN_USE;

    empty_tables(nic, defaults->controller_slots);
    write_all(nic, defaults->settings);
    nic_set_address(nic, address);
    nic_write(nic, MRCNIC_REG_CONTROL, defaults->control);
    return NIC_READY;
}

void nic_set_address(struct nic *nic, const struct mrcnic_address *address)
{
    uint32_t words[MRCNIC_ADDRESS_WORDS];

    mrcnic_address_pack(words, address);
    nic->bus->write(nic->bus, MRCNIC_REG_ADDRESS, words, MRCNIC_ADDRESS_WORDS);
}

bool nic_open_qp(struct nic *nic, struct nic_qp *qp, const struct nic_transport *transport, bool ipv6)
{
    struct mrcnic_qp_context context;

    mrcnic_qp_context_unpack(&context, transport->context);
    context.ipv6 = ipv6;
    if (!nic_add_qp(nic, qp, &context))
        return false;
    if (!transport->sprays) /* Each has its own source port. */
        qp->context.entropy = (context.entropy & -nic->qps.rows) | qp->index;
    return true;
}

void nic_attributes_of(struct nic *nic, const struct nic_qp *qp, struct nic_attributes *own)
{
    const struct mrcnic_qp_context *context = &qp->context;
    uint32_t words[MRCNIC_ADDRESS_WORDS];

    nic->bus->read(nic->bus, MRCNIC_REG_ADDRESS, words, MRCNIC_ADDRESS_WORDS);
    own->mac = MRCNIC_GET(words, MRCNIC_ADDRESS_MAC);
    own->ipv6 = context->ipv6;
    MRCNIC_GET_OCTETS(words, MRCNIC_ADDRESS_IPV6, own->ip);
    if (!own->ipv6) {
        for (unsigned octet = 0; octet < sizeof own->ip; octet++)
            own->ip[octet] = 0;
        MRCNIC_GET_OCTETS(words, MRCNIC_ADDRESS_IPV4, own->ip + sizeof own->ip - IPV4_OCTETS);
    }
    own->dynamic_mpr = context->dynamic_mpr;
    own->trim_nacks = context->trim_nacks;
    own->number = qp->number;
    own->pmtu = MIN_PMTU << context->pmtu_log;
    own->mpr = MPR_UNIT * context->receive_mpr;
    own->immediates = context->immediates;
    own->psn = context->send_psn;
    own->msn = context->send_msn;
    own->rqmsn = context->send_rqmsn;
}

static const char *objection(const struct nic_qp *qp, const struct nic_attributes *peer)
{
    if (qp->receiving)
        return "the QP is connected already";
    if (peer->ipv6 != qp->context.ipv6)
        return "the peer uses the other version of IP";
    if (peer->pmtu < MIN_PMTU || peer->pmtu & (peer->pmtu - 1))
        return "pmtu must be a power of two from 256";
    if (peer->mpr < MPR_UNIT)
        return "mpr must be at least 128";
    if (peer->number >> MRCNIC_QP_CONTEXT_REMOTE_QPN_BITS || peer->psn >> MRCNIC_QP_CONTEXT_RECEIVE_PSN_BITS ||
        peer->msn >> MRCNIC_QP_CONTEXT_RECEIVE_MSN_BITS || peer->rqmsn >> MRCNIC_QP_CONTEXT_RECEIVE_RQMSN_BITS)
        return "qp, psn and msn have 24 bits, and rqmsn 16";
    return NULL;
}

static uint32_t least(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

const char *nic_connect(struct nic *nic, struct nic_qp *qp, const struct nic_transport *transport,
                        const struct nic_attributes *peer)
{
    struct mrcnic_qp_context *context = &qp->context;
    const char *problem = objection(qp, peer);

    if (problem)
        return problem;
    context->pmtu_log = (uint8_t)least(context->pmtu_log, nic_log2(peer->pmtu / MIN_PMTU));
    context->send_mpr = (uint8_t)(least(peer->mpr, 1u << nic->identity.mpr_log) / MPR_UNIT);
    context->dynamic_mpr &= peer->dynamic_mpr;
    context->trimmable &= peer->trim_nacks;
    context->remote_qpn = peer->number;
    context->remote_mac = peer->mac;
    for (unsigned octet = 0; octet < sizeof peer->ip; octet++)
        context->remote_ip[octet] = peer->ip[octet];
    context->receive_psn = peer->psn;
    context->receive_msn = peer->msn;
    qp->receives.oldest = qp->receives.next = context->receive_rqmsn = (uint16_t)peer->rqmsn;
    qp->max_immediates = transport->sprays ? peer->immediates : qp->send_ring.entries;

    for (unsigned i = 0; i < transport->own_context.count; i++) {
        struct nic_write write = transport->own_context.each[i];

        if (!transport->sprays && write.offset == MRCNIC_REG_QP_TRANSPORT)
            MRCNIC_SET(&write.word, MRCNIC_QP_TRANSPORT_PORT, qp->index % nic->identity.ports);
        nic_write(nic, write.offset, write.word);
    }
    nic_start_receiving(nic, qp);
    nic_start_sending(nic, qp);
    return NULL;
}
