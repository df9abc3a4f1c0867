/* The C driver's set-up, on a bus that the test supplies. */
#include "core/setup.h"
#include "mrcnic_defaults.h"

static const struct nic_defaults defaults = NIC_DEFAULTS;
static struct nic nic;
static struct nic_cq cq;
static struct nic_qp qp;
static uint8_t entries[4096];

int set_up(struct nic_bus *bus)
{
    struct mrcnic_address address = {.mac = 1, .ipv4 = 2, .ipv6 = {[15] = 3}};

    nic.bus = bus;
    return nic_identify(&nic) == NIC_KNOWN ? (int)nic_set_up(&nic, &defaults, &address) : -1;
}

/* Its second QP, with a peer that differs from it in every way. */
const char *connect_qp(unsigned transport, bool ipv6)
{
    static struct nic_qp first;
    struct nic_attributes peer = {
        .mac = 4, .ip = {[15] = 5}, .ipv6 = ipv6, .number = 6, .pmtu = 512, .mpr = 384, .immediates = 7,
        .psn = 8, .msn = 9, .rqmsn = 10,
    };

    nic_start(&nic, (struct nic_ring){entries, 0, 8}, 0);
    qp.send_cq = qp.receive_cq = &cq;
    qp.send_ring.entries = 64;
    nic_open_qp(&nic, &first, defaults.transports, true);
    nic_open_qp(&nic, &qp, defaults.transports + transport, ipv6);
    return nic_connect(&nic, &qp, defaults.transports + transport, &peer);
}
