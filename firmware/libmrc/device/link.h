/* The connection to a served host. Functions return 0 or an errno, and ENODEV once it has ended. */
#pragma once

#include <sys/uio.h>

#include "core/nic.h"
#include "protocol.h"

#define GID_SIZE 16

struct link {
    struct nic_bus bus;
    int socket;
    bool ended;
    /* What the fabric's operator has decided. */
    uint8_t gid[GID_SIZE];
    struct mrcnic_qp_context defaults;
    uint64_t mbps; /* Of all planes together. */
};

/* An empty `path` stands for one that is too long. */
int link_open(struct link *link, const char *path);
void link_close(struct link *link);

/* Becomes the host's one program. `interrupts` gets a byte for each interrupt, and ends with the server. */
int link_claim(struct link *link, uint32_t *generation, int *interrupts);

/* Lets the NIC reach these bytes of this process, and no others. */
int link_map(struct link *link, const void *bytes, size_t length, bool writable, uint64_t *bus_address);
void link_unmap(struct link *link, uint64_t bus_address);

/* The other end of a QP. Both ends must give the same `seed`. With a `dscp` of 0 it has the scenario's. */
struct peer {
    uint8_t gid[GID_SIZE];
    uint32_t seed, dscp;
};

/* The first gives the QP in `row` its paths, and fills its context. The second changes that. */
int link_route(struct link *link, uint32_t row, uint64_t ev_profile, struct peer peer,
               struct mrcnic_qp_context *context);
int link_congest(struct link *link, uint32_t row, uint64_t cc_profile, struct mrcnic_qp_context *context);

/* Any request. Its payload is `sent`, part after part, in this machine's byte order. */
struct call {
    uint32_t kind;
    uint64_t b, c;
    struct iovec sent[2];
    size_t unread; /* Of the reply's payload. The caller must read or skip all of it. */
};

int link_call(struct link *link, struct call *call);
/* A null `bytes` skips them. It takes no more than is unread. */
void link_read(struct link *link, struct call *call, void *bytes, size_t length);
