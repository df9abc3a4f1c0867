#include "host.h"

#include <stdio.h>
#include <string.h>

#include "machine.h"
#include "mrcnic_defaults.h"

#define RING_ENTRIES 64u
#define RING_BYTES 4096u
enum ring { EVENT_RING, COMPLETION_RING, SEND_RING, RINGS };
_Static_assert(RING_ENTRIES * MRCNIC_SEND_WQE_SIZE <= RING_BYTES, "each ring has a page");

uint8_t *host_region;
uint32_t host_region_bytes;

static const struct nic_defaults defaults = NIC_DEFAULTS;
static struct nic nic;
static struct nic_cq cq;
static struct nic_qp qp;
static uint64_t receive_ids[RING_ENTRIES / 2];
static struct mrcnic_region region;
static struct mrcnic_address address;
static bool has_address, uses_ipv6;
static const struct nic_transport *transport; /* Of the QP, while it is open. */
static struct card peer;
static bool writing;
static enum mrcnic_status written;

static struct nic_ring ring(enum ring which)
{
    uint8_t *bytes = memset(machine_dram + which * RING_BYTES, 0, RING_BYTES);

    return (struct nic_ring){bytes, which * RING_BYTES, RING_ENTRIES};
}

static void on_event(struct nic *own, enum mrcnic_event event, void *subject, uint32_t data)
{
    (void)own, (void)subject;
    if (event == MRCNIC_EVENT_PORTS)
        puts(data ? "link up" : "link down");
}

const char *host_start(void)
{
    nic.bus = &machine_bus;
    nic.on_event = on_event;
    if (nic_identify(&nic) != NIC_KNOWN)
        return "the NIC is not of this firmware's version";
    if (!machine_start_dram(1u << nic.identity.address_bits))
        return "the DRAM fails its test";
    if (nic_set_up(&nic, &defaults, &address) != NIC_READY)
        return "the NIC is not the one that this firmware was built for, fresh from reset";
    nic_start(&nic, ring(EVENT_RING), 0);
    cq.ring = ring(COMPLETION_RING);
    nic_add_cq(&nic, &cq);
    qp.send_ring = ring(SEND_RING);
    qp.receive_ids = receive_ids;
    qp.receive_entries = sizeof receive_ids / sizeof *receive_ids;
    qp.send_cq = qp.receive_cq = &cq;

    region.remote_write = true;
    region.bus_address = RINGS * RING_BYTES;
    region.size = host_region_bytes = (1u << nic.identity.address_bits) - RINGS * RING_BYTES;
    host_region = machine_dram + region.bus_address;
    nic_add_region(&nic, &region);
    return NULL;
}

bool host_link_is_up(void)
{
    return nic_ports_up(&nic);
}

static void close_qp(void)
{
    if (transport)
        nic_remove_qp(&nic, &qp);
    transport = NULL;
}

void host_set_address(uint64_t mac, const uint8_t ip[16], bool ipv6)
{
    close_qp();
    address = (struct mrcnic_address){.mac = mac};
    if (ipv6)
        memcpy(address.ipv6, ip, sizeof address.ipv6);
    else
        address.ipv4 = (uint32_t)ip[12] << 24 | (uint32_t)ip[13] << 16 | (uint32_t)ip[14] << 8 | ip[15];
    nic_set_address(&nic, &address);
    has_address = true;
    uses_ipv6 = ipv6;
}

const char *host_open(const char *name, struct card *own)
{
    const struct nic_transport *chosen = defaults.transports;

    while (name && strcmp(name, chosen->name))
        if (++chosen == defaults.transports + defaults.transport_count)
            return "this NIC has no such transport";
    if (!has_address)
        return "set an address first";
    close_qp();
    nic_open_qp(&nic, &qp, transport = chosen, uses_ipv6);
    *own = (struct card){.transport = chosen->name, .region_bytes = region.size, .region_key = region.key};
    nic_attributes_of(&nic, &qp, &own->attributes);
    return NULL;
}

static void post_receives(void)
{
    while (nic_post_receive(&qp, 0))
        continue;
    nic_ring_receives(&nic, &qp);
}

const char *host_connect(const struct card *card)
{
    if (!transport)
        return "open a QP first";
    if (card->transport && strcmp(card->transport, transport->name))
        return "the peer has another transport";

    const char *problem = nic_connect(&nic, &qp, transport, &card->attributes);

    if (!problem) {
        peer = *card;
        post_receives();
    }
    return problem;
}

void host_poll(void)
{
    struct nic_completion done;
    bool had_failed = qp.failed;

    nic_collect_events(&nic);
    while (nic_take_completion(&nic, &cq, &done)) {
        nic_announce(&nic, &cq);
        if (!done.receive) {
            writing = false;
            written = done.status;
        } else if (done.status == MRCNIC_STATUS_OK) {
            printf("received %lu bytes, immediate %lu\n", done.length, done.immediate);
            post_receives();
        }
    }
    if (qp.failed && !had_failed)
        puts("the connection has failed");
}

static const char *meaning(enum mrcnic_status status)
{
    static char other[24];

    switch (status) {
    case MRCNIC_STATUS_OK:
        return NULL;
    case MRCNIC_STATUS_RETRY_EXCEEDED:
        return "the peer does not answer";
    case MRCNIC_STATUS_REMOTE_ACCESS_ERROR:
        return "the peer refuses that key or address";
    case MRCNIC_STATUS_FLUSHED:
        return "the write was given up";
    default:
        snprintf(other, sizeof other, "status %u", status);
        return other;
    }
}

const char *host_write(uint32_t offset, uint32_t bytes, uint64_t remote_offset, const uint32_t *immediate,
                       uint64_t *cycles)
{
    struct mrcnic_send_wqe wqe = {
        .opcode = immediate ? MRCNIC_WORK_OPCODE_WRITE_IMMEDIATE : MRCNIC_WORK_OPCODE_WRITE,
        .signaled = true,
        .length = bytes,
        .local_key = region.key,
        .local_address = offset,
        .remote_key = peer.region_key,
        .remote_address = peer.region_address + remote_offset,
        .immediate = immediate ? *immediate : 0,
    };

    if (!transport || !qp.sending || qp.failed)
        return "open and connect first";
    if (bytes > peer.region_bytes || remote_offset > peer.region_bytes - bytes)
        return "that is beyond the region_bytes of the peer's card";
    if (!nic_post_send(&nic, &qp, &wqe))
        return "the peer keeps no immediates";

    uint64_t began = machine_cycles();

    nic_ring_sends(&nic, &qp);
    for (writing = true; writing; host_poll())
        if (machine_interrupted())
            nic_fail_qp(&nic, &qp);
    *cycles = machine_cycles() - began;
    return meaning(written);
}

void host_counters(void (*each)(const char *name, uint32_t count))
{
#define ROW(name, offset) {#name, offset},
    static const struct counter {
        const char *name;
        uint32_t offset;
    } counters[] = {MRCNIC_COUNTERS(ROW)};

    for (const struct counter *row = counters; row < counters + sizeof counters / sizeof *counters; row++) {
        uint32_t count;

        machine_bus.read(&machine_bus, row->offset, &count, 1);
        each(row->name, count);
    }
    machine_counters(each);
}
