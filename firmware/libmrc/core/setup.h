/* Provisioning a NIC from reset and connecting its QPs, where no other driver does.
 *
 * No default stands here. `mrcnic_firmware.c_defaults` writes those of the Python driver as `NIC_DEFAULTS`.
 */
#pragma once

#include "nic.h"

struct nic_write {
    uint32_t offset, word;
};

struct nic_writes {
    const struct nic_write *each;
    unsigned count;
};

struct nic_transport {
    const char *name;
    bool sprays;
    uint32_t context[MRCNIC_QP_CONTEXT_WORDS];
    struct nic_writes own_context;
};

struct nic_defaults {
    uint32_t identity[MRCNIC_IDENTITY_WORDS];
    struct nic_writes blocks;  /* What the first register of each transport, option and controller reads. */
    uint32_t controller_slots; /* A bit for each that is in use. */
    struct nic_writes settings;
    uint32_t control;
    const struct nic_transport *transports;
    unsigned transport_count;
};

/* What the peer must know to connect (MRC 10.1.2.2). An IPv4 address is the last four octets of `ip`. */
struct nic_attributes {
    uint64_t mac;
    uint8_t ip[16];
    bool ipv6, dynamic_mpr, trim_nacks;
    uint32_t number, pmtu, mpr, immediates, psn, msn, rqmsn;
};

enum nic_setup { NIC_READY, NIC_OTHER_SIZES, NIC_IN_USE };

/* Between `nic_identify` and `nic_start`. It empties the tables, writes the settings and enables the NIC,
 * which must be the one that the defaults were made for, and not have been enabled since its reset.
 */
enum nic_setup nic_set_up(struct nic *nic, const struct nic_defaults *defaults,
                          const struct mrcnic_address *address);
void nic_set_address(struct nic *nic, const struct mrcnic_address *address);

/* `nic_add_qp` with the transport's defaults. */
bool nic_open_qp(struct nic *nic, struct nic_qp *qp, const struct nic_transport *transport, bool ipv6);
void nic_attributes_of(struct nic *nic, const struct nic_qp *qp, struct nic_attributes *own);
/* Starts both sides of a QP on which nothing has been posted. If the peer does not suit it, nothing changes,
 * and the result says why.
 */
const char *nic_connect(struct nic *nic, struct nic_qp *qp, const struct nic_transport *transport,
                        const struct nic_attributes *peer);
